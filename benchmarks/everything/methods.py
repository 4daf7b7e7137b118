"""One area's methods at one size, in the current folder. Memory is the peak above the start."""

import json
import pickle
import re
import sys
import time
from itertools import islice
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

import inputs
import numpy as np
import peers
import soundfile
import torch
from measuring import THREADS

import greycells as gc
from greycells.backends.compile_time import seconds_compiling

SETTINGS = {"steps": 30, "seed": 0}
results = {}


def memory(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def best_time(call):
    """Quick calls are repeated; compiling and importing, which happen once, do not count."""
    times = []
    while len(times) < 5 and sum(times) < (2 if len(times) == 1 else 1):
        start = time.perf_counter() - seconds_compiling()
        result = call()
        times.append(time.perf_counter() - seconds_compiling() - start)
    return min(times), result


def measure(name, call, peer=None):
    Path("/proc/self/clear_refs").write_text("5")
    before = memory("VmRSS")
    seconds, result = best_time(call)
    results[name] = seconds, memory("VmHWM") - before, peer and best_time(peer)[0]
    return result


def any_model(model, *inspected):
    state = {name: torch.tensor(array) for name, array in weights_of(model).items()}
    measure("save", lambda: model.save("model.safetensors"), lambda: peers.save(state, "model.pt"))
    measure("load", lambda: gc.load("model.safetensors"))
    measure("pickle", lambda: pickle.loads(pickle.dumps(model)))
    measure("info", model.info)
    measure("export", lambda: model.export("model.onnx"))
    measure("inspect", lambda: model.inspect(*inspected))


def weights_of(model):
    return model.state_dict() if hasattr(model, "state_dict") else model.to_file().tensors


def language(scale, length, **settings):
    train, test = ("\n".join(inputs.lines(n * scale, n)) + "\n" for n in (12_000, 300))
    Path("train.txt").write_text(train)
    Path("test.txt").write_text(test)
    if scale > 1:  # the usual text's network, or growth would be that of the network too
        usual = gc.LanguageModel(steps=1, **settings).fit("\n".join(inputs.lines(12_000, 12_000)))
        shape = usual.hyperparameters_
        settings |= {"hidden_size": shape.hidden_size, "layers": shape.layers}
        settings |= {"vocabulary_size": usual.tokenizer_.size} if "tokens" in settings else {}
    options = (f"--{name.replace('_', '-')} {value}" for name, value in settings.items())
    Path("options.txt").write_text(" ".join(options))
    model = gc.LanguageModel(**SETTINGS, **settings).fit(train)
    peer = peers.Language(model)
    measure("fit", lambda: model.fit(train), lambda: peer.fit(train))
    measure("evaluate", lambda: model.evaluate(test), lambda: peer.evaluate(test))
    measure("generate", lambda: model.generate("e", length), lambda: peer.generate(length))
    return model, peer, train, test


def text(scale):
    length = int(5000 * scale)
    model, peer, _, test = language(scale, length)
    prompts = test.splitlines()
    Path("prompts.txt").write_text(test)
    measure(
        "iter_tokens", lambda: list(model.iter_tokens("e", length)), lambda: peer.generate(length)
    )
    count = max(2, length // 50)
    measure(
        "generate, many",
        lambda: model.generate("e", 50, count=count),
        lambda: peer.generate(50, count),
    )
    measure("generate, beams", lambda: model.generate("e", length // 10, beam_size=4))
    measure("predict", lambda: model.predict(prompts), lambda: peer.lines(prompts))
    measure("score_lines", lambda: list(model.score_lines(prompts)), lambda: peer.lines(prompts))
    measure("stream", lambda: model.stream().process(test), lambda: peer.evaluate(test))
    measure("neighbours", lambda: model.neighbours("e"))
    any_model(model, test)


def words(scale):
    model, _, train, _ = language(scale, int(500 * scale), tokens="word")
    any_model(model, train[:2000])
    measure("fit, subwords", lambda: gc.LanguageModel(**SETTINGS, tokens="subword").fit(train))


def supervised(model, train, test, inspected, **predicting):
    model.fit(*train)
    peer = peers.Supervised(model, *train)
    measure("fit", lambda: model.fit(*train), peer.fit)
    measure("predict", lambda: model.predict(test[0], **predicting), lambda: peer.predict(*test))
    measure("evaluate", lambda: model.evaluate(*test))
    any_model(model, inspected)


def table_of_texts(task, scale, answer):
    parts = []
    for name, count in (("train", 5001), ("test", 5000)):
        texts = inputs.lines(count * scale, count)
        parts.append((texts, list(map(answer, texts))))
        inputs.pd.DataFrame({"text": texts, "label": parts[-1][1]}).to_csv(
            f"{name}.csv", index=False
        )
    supervised(task(**SETTINGS, members=1), *parts, texts[0])


def classify(scale):
    table_of_texts(gc.Classifier, scale, lambda text: "abc"[len(text) % 3])


def regress(scale):
    table_of_texts(gc.Regressor, scale, lambda text: len(text) / 7)


def audio(scale):
    dry, wet = inputs.recordings(480_000 * scale)
    for name, samples in (("dry", dry), ("wet", wet)):
        soundfile.write(f"{name}.wav", samples, 48_000, subtype="FLOAT")
    model = measure("fit", lambda: gc.Regressor(**SETTINGS, cell="lstm").fit([dry], [wet]))
    model.sample_rate_ = 48_000
    measure("predict", lambda: model.predict([dry]), lambda: peers.effect(model, dry))
    measure("stream", lambda: model.stream().process(dry), lambda: peers.effect(model, dry))
    any_model(model, dry)


def tag(scale):
    parts = []
    for name, count in (("train", 5001), ("test", 5000)):
        sentences = inputs.sentences(count * scale, count)
        tags = [[("O", "O", "O", "B-X", "B-Y")[len(word) % 5] for word in s] for s in sentences]
        parts.append((sentences, tags))
        rows = (
            "".join(map("{}\t{}\n".format, *pair)) for pair in zip(sentences, tags, strict=True)
        )
        Path(f"{name}.conll").write_text("\n".join(rows))
    supervised(gc.Tagger(**SETTINGS, members=1), *parts, sentences[0])


def translate(scale):
    parts = []
    for name, count in (("train", 5000), ("test", 200)):
        sources = inputs.lines(count * scale, count, words=8)
        parts.append((sources, [source[::-1] for source in sources]))
        Path(f"{name}.tsv").write_text("".join(map("{}\t{}\n".format, *parts[-1])))
    supervised(gc.Translator(**SETTINGS), *parts, sources[0], beam_size=1)


def forecast(scale):
    whole = inputs.series(22_000 * scale)
    train = whole[: len(whole) * 10 // 11]
    train.to_csv("train.csv", index=False)
    whole.to_csv("test.csv", index=False)
    model = measure("fit", lambda: gc.Forecaster(**SETTINGS, members=1, horizon=24).fit(train))
    measure("predict, on", model.predict)
    measure("predict", lambda: model.predict(whole))
    measure("evaluate", lambda: model.evaluate(whole))
    measure("plot", lambda: model.plot("plot.svg"))
    measure("stream", lambda: model.stream().process(whole[len(train) :].iloc[:, 1:].to_numpy()))
    any_model(model, whole)


def layer(scale):
    module = torch.nn.GRU(48, 160, 2, batch_first=True)
    torch.save(module.state_dict(), "weights.pt")
    x = np.random.default_rng(0).standard_normal((max(1, int(24 * scale)), 90, 48), np.float32)
    ours, tensor = measure("from_torch", lambda: gc.from_torch(module)), torch.from_numpy(x)
    twin = gc.nn.GRU(48, 160, 2, batch_first=True)
    stream, flat = ours.stream(), x.reshape(-1, 48)

    def both_ways():
        outputs, _, backward = ours.vjp(x)
        backward(outputs)

    def learn(module):
        return lambda: module(tensor)[0].sum().backward()

    def steps(step, samples):
        return lambda: [step(sample) for sample in islice(samples, len(flat) // 10)]

    infer = torch.inference_mode()(module)
    measure("a call", lambda: ours(x), lambda: infer(tensor))
    measure("trace", lambda: ours.trace(x), lambda: infer(tensor))
    measure("vjp", both_ways, learn(module))
    measure("nn.GRU", learn(twin), learn(module))
    measure("stream", ours.stream)
    measure("step", steps(stream.step, flat), steps(infer, tensor.reshape(-1, 1, 48)))
    measure("process", lambda: stream.process(flat), lambda: infer(tensor.reshape(-1, 48)))
    measure("to_torch", lambda: gc.to_torch(ours))
    measure("import_model", lambda: gc.import_model("weights.pt"))
    any_model(ours, x[0])


if __name__ == "__main__":
    torch.set_num_threads(THREADS)
    globals()[sys.argv[1]](float(sys.argv[2]))
    Path("results.json").write_text(json.dumps(results))
