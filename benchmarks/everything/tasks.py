"""An area for each task and each kind of its data. The scale is that of the data."""

import pickle
from pathlib import Path

import inputs
import numpy as np
import pandas as pd
import peers
import soundfile
from cases import command, measure

import greycells as gc

MODEL = "model.safetensors"


def fit(task, data, line, peer=None, name="fit", **settings):
    """Time `fit`, and the `train` command of this `line` with the same settings."""
    settings |= {"steps": 10, "seed": 0}
    model = task(**settings)
    measure(name, lambda: model.fit(*data), peer and (lambda: peer(model)))
    model.save(MODEL)
    if line:
        options = " ".join(
            f"--{key.replace('_', '-')} {'' if value is True else value}"
            for key, value in settings.items()
        )
        command(name.replace("fit", "train"), f"train {line} {options} -o new --force", name)
    return model


def use(model, test, file, peer=None):
    """Time `predict` and `evaluate`, as methods on the data and as commands on its file."""
    measure("predict", lambda: model.predict(test[0]), peer)
    measure("evaluate", lambda: model.evaluate(*test))
    command("predict", f"predict {MODEL} {file}", "predict")
    command("evaluate", f"evaluate {MODEL} {file}")


def any_model(scale, model, inspected, suffixes=("onnx",)):
    if scale == 1:
        measure("save", lambda: model.save(MODEL))
        measure("load", lambda: gc.load(MODEL))
        measure("pickle", lambda: pickle.loads(pickle.dumps(model)))
        measure("info", model.info)
        measure("inspect", lambda: model.inspect(inspected).html)
        for suffix in suffixes:
            measure(f"export .{suffix}", lambda suffix=suffix: model.export(f"model.{suffix}"))


def language(scale, length, **settings):
    train, test = ("\n".join(inputs.lines(n * scale, n)) + "\n" for n in (6000, 100))
    Path("train.txt").write_text(train)
    Path("test.txt").write_text(test)
    settings |= {"hidden_size": 256, "layers": 1, "batch_size": 16, "window": 64}

    def peer_fit(model):
        peers.Language(model).fit(train)

    model = fit(gc.LanguageModel, [train], "text train.txt", peer_fit, **settings)
    peer = peers.Language(model)
    measure("evaluate", lambda: model.evaluate(test), lambda: peer.evaluate(test))
    measure("generate", lambda: model.generate("e", length), lambda: peer.generate(length))
    command("sample", f"sample {MODEL} --length {length}", "generate")
    return model, peer, train, test


def text(scale):
    length = int(1000 * scale)
    model, peer, _, test = language(scale, length)
    prompts, count = test.splitlines(), max(2, length // 50)
    measure("iter_tokens", lambda: list(model.iter_tokens("e", length)))
    measure(
        "generate, many",
        lambda: model.generate("e", 50, count=count),
        lambda: peer.generate(50, count),
    )
    measure("generate, beams", lambda: model.generate("e", length // 10, beam_size=4))
    measure("predict", lambda: model.predict(prompts), lambda: peer.lines(prompts))
    measure("score_lines", lambda: list(model.score_lines(prompts)))
    measure("stream", lambda: model.stream().process(test))
    command("evaluate", f"evaluate {MODEL} test.txt", "evaluate")
    any_model(scale, model, test[:500], ("onnx", "h", "mjs", "html"))
    if scale == 1:
        measure("neighbours", lambda: model.neighbours("e"))
        command("predict", f"predict {MODEL} test.txt", "predict")
        command("evaluate by line", f"evaluate {MODEL} test.txt --per-line")
        command("neighbours", f"neighbours {MODEL} e")
        command("tokens", "tokens train.txt")
        command("info", f"info {MODEL}")
        command("inspect", f"inspect {MODEL} -o report.html")
        command("demo for 1 s", "demo --max-time 1")


def words(scale):
    model, _, train, _ = language(scale, int(100 * scale), tokens="word", vocabulary_size=8000)
    any_model(scale, model, train[:2000])
    subwords = gc.LanguageModel(tokens="subword", steps=1, hidden_size=64)
    measure("fit, subwords", lambda: subwords.fit(train))


def supervised(scale, task, kind, suffix, train, test, **settings):
    def peer_fit(model):
        peers.Supervised(model, *train).fit()

    def peer_predict():
        peers.Supervised(model, *train).predict(*test)

    model = fit(task, train, f"{kind} train{suffix}", peer_fit, **settings)
    # How long a translation is depends on the weights, which the peer does not share.
    use(model, test, f"test{suffix}", None if task is gc.Translator else peer_predict)
    any_model(scale, model, test[0][0])
    return model


def tables_of_texts(scale, answer, suffix=".csv"):
    for name, count in (("train", 2001), ("test", 2000)):
        texts = inputs.lines(count * scale, count)
        table = pd.DataFrame({"text": texts, "label": list(map(answer, texts))})
        (table.to_csv if suffix == ".csv" else table.to_parquet)(name + suffix, index=False)
        yield texts, table["label"].tolist()


def classify(scale):
    train, test = tables_of_texts(scale, lambda text: "abc"[len(text) % 3])
    model = supervised(scale, gc.Classifier, "classify", ".csv", train, test, members=1)
    measure("transform", lambda: model.transform(test[0]))


def labels(scale):
    """Several labels for each text, in Parquet files; and pretrained embeddings."""
    train, test = tables_of_texts(scale, lambda text: sorted(set(text[:3])), ".parquet")
    model = fit(gc.Classifier, train, "classify train.parquet", members=1)
    use(model, test, "test.parquet")
    any_model(scale, model, test[0][0])
    inputs.write_embeddings("words.vec", 3000 * scale)
    pretrained = gc.Classifier(embeddings="words.vec", members=1, steps=1, svm=False)
    measure("fit, embeddings", lambda: pretrained.fit(train[0][:40], ["a", "b"] * 20))


def regress(scale):
    train, test = tables_of_texts(scale, lambda text: len(text) / 7)
    model = fit(gc.Regressor, train, "regress train.csv", members=1)
    measure("predict", lambda: model.predict(test[0]))
    measure("evaluate", lambda: model.evaluate(*test))
    any_model(scale, model, test[0][0])


def audio(scale):
    dry, wet = inputs.recordings(96_000 * scale)
    for name, samples in (("dry", dry), ("wet", wet)):
        soundfile.write(f"{name}.wav", samples, 48_000, subtype="FLOAT")
    model = fit(gc.Regressor, ([dry], [wet]), "regress dry.wav wet.wav", cell="lstm", layers=1)
    model.sample_rate_ = 48_000
    model.save(MODEL)
    measure("predict", lambda: model.predict([dry]), lambda: peers.effect(model, dry))
    measure("evaluate", lambda: model.evaluate([dry], [wet]))
    measure("stream", lambda: model.stream().process(dry))
    command("predict", f"predict {MODEL} dry.wav -o out.wav", "predict")
    any_model(scale, model, dry, ("onnx", "h", "html", "nam", "json"))


def sensors(scale):
    """A log with a label for each series, and a causal tagger of its rows."""
    log, X, y = inputs.sensor_log(max(12, int(100 * scale)), steps=150)
    log.drop(columns="motion").to_csv("log.csv", index=False)
    log.drop(columns="activity").to_csv("rows.csv", index=False)
    tags = log["motion"].to_numpy().reshape(len(X), -1).tolist()
    line = "tag rows.csv --series user --label motion"
    tagger = fit(gc.Tagger, (X, tags), line, name="fit, tagger", members=1, causal=True)
    measure("predict, tagger", lambda: tagger.predict(X))
    measure("stream, tagger", lambda: tagger.stream().process(X.reshape(-1, X.shape[2])))
    measure("fit, regressor", lambda: gc.Regressor(members=1, steps=10).fit(X, X[..., :1] ** 2))
    model = fit(gc.Classifier, (X, y), "classify log.csv --series user --label activity", members=1)
    measure("predict", lambda: model.predict(X))
    command("predict", "predict new log.csv")
    any_model(scale, model, X[0])


def clips(scale):
    paths, names = inputs.write_clips(max(12, int(60 * scale)), words=1)
    model = fit(gc.Classifier, (paths, names), "classify clips", members=1, causal=True)
    use(model, (paths, names), "clips")
    samples = np.zeros(int(48_000 * scale), np.float32)
    measure("stream", lambda: model.stream().process(samples))
    any_model(scale, model, paths[0], ("onnx", "h", "mjs"))


def transcribe(scale):
    paths, texts = inputs.write_clips(max(12, int(40 * scale)), words=4)
    pd.DataFrame({"file": paths, "text": texts}).to_csv("clips.csv", index=False)
    model = fit(gc.Transcriber, (paths, texts), "transcribe clips.csv", tokens="char")
    use(model, (paths, texts), "clips.csv")
    any_model(scale, model, paths[0])


def tag(scale):
    parts = []
    for name, count in (("train", 1501), ("test", 1500)):
        sentences = inputs.sentences(count * scale, count)
        tags = [[("O", "O", "O", "B-X", "B-Y")[len(word) % 5] for word in s] for s in sentences]
        parts.append((sentences, tags))
        rows = (
            "".join(map("{}\t{}\n".format, *pair)) for pair in zip(sentences, tags, strict=True)
        )
        Path(f"{name}.conll").write_text("\n".join(rows))
    supervised(scale, gc.Tagger, "tag", ".conll", *parts, members=1)


def translate(scale):
    parts = []
    for name, count in (("train", 1500), ("test", 60)):
        sources = inputs.lines(count * scale, count, words=8)
        parts.append((sources, [source[::-1] for source in sources]))
        Path(f"{name}.tsv").write_text("".join(map("{}\t{}\n".format, *parts[-1])))
    supervised(scale, gc.Translator, "translate", ".tsv", *parts, hidden_size=128)


def forecast(scale):
    whole = inputs.series(5500 * scale)
    train = whole[: len(whole) * 10 // 11]
    train.to_csv("train.csv", index=False)
    whole.to_csv("test.csv", index=False)
    model = fit(gc.Forecaster, [train], "forecast train.csv", members=1, horizon=24, hidden_size=64)
    use(model, [whole], "test.csv")
    measure("backtest", lambda: model.backtest(whole))
    measure("plot", lambda: model.plot("plot.svg"))
    rows = whole[len(train) :].iloc[:, 1:].to_numpy()
    measure("stream", lambda: model.stream().process(rows))
    any_model(scale, model, whole)
    if scale == 1:
        command("evaluate --backtest", f"evaluate {MODEL} test.csv --backtest rows.csv")


def panel(scale):
    """Many short series of intermittent counts."""
    whole = inputs.sales(max(3, int(30 * scale)), days=200)
    train = whole[whole["day"] < whole["day"].iloc[185]]
    settings = {"series": "shop", "static": "region", "horizon": 7, "hidden_size": 64}
    model = fit(gc.Forecaster, [train], None, members=1, **settings)
    measure("predict", model.predict)
    measure("evaluate by series", lambda: model.evaluate(whole, by="series"))
    measure("backtest", lambda: model.backtest(whole))
    any_model(scale, model, whole)
