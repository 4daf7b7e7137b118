"""Every task with default settings on public data, beside the usual tools."""

import argparse
import logging
import time
from itertools import chain
from pathlib import Path

import numpy as np
import task_data
import task_peers
from measuring import THREADS, hardware, keep_to_threads, table

from greycells import Classifier, Forecaster, Tagger, Translator
from greycells.tasks.tag.spans import Scheme

# Each case yields (measure, a function from a seed to our score, the peer's name, its score).


def classify(folder, name):
    train, test = task_data.classes(folder, name)

    def ours(seed):
        return 100 * Classifier(seed=seed, threads=THREADS).fit(*train).score(*test)

    if isinstance(train[0][0], str):
        yield "accuracy", ours, "TF-IDF and SVM", 100 * task_peers.tfidf_svm(train, test)
    else:
        model = Classifier(members=1)
        given = task_peers.torch_network(model, train, test, seconds=5).argmax(1).numpy()
        yield "accuracy", ours, "PyTorch BiGRU", 100 * np.mean(model.classes_[given] == test[1])


def tag(folder, name):
    train, test = task_data.tags(folder, name)
    given, has_spans = task_peers.crf(train, test[0]), name == "wnut"
    peer = (
        Scheme().f1(test[1], given)
        if has_spans
        else np.mean(np.equal([*chain(*given)], [*chain(*test[1])]))
    )

    def ours(seed):
        return 100 * Tagger(seed=seed, threads=THREADS).fit(*train).score(*test)

    yield "span F1" if has_spans else "accuracy", ours, "CRF", 100 * peer


def forecast(folder, name):
    frame, horizon = task_data.series(folder, name)
    past, future = frame[:-horizon], frame[-horizon:]
    dates, values, truth = past.iloc[:, 0], past.iloc[:, 1], future.iloc[:, 1].to_numpy()

    def ours(seed):
        model = Forecaster(horizon=horizon, seed=seed, threads=THREADS).fit(past)
        return np.abs(model.predict().iloc[:, 1] - truth).mean()

    def coverage(seed):
        model = Forecaster(horizon=7, seed=seed, threads=THREADS).fit(past)
        return 100 * model.evaluate(frame)["coverage"]

    if name == "airline":
        yield (
            "MAE",
            ours,
            "Holt-Winters",
            np.abs(task_peers.holt_winters(values.to_numpy(float), horizon, 12) - truth).mean(),
        )
    else:
        usual = values.groupby(dates.dt.day_of_year).mean()[future.iloc[:, 0].dt.day_of_year]
        yield "MAE", ours, "day-of-year mean", np.abs(usual.to_numpy() - truth).mean()
        yield "80% interval, horizon 7", coverage, "", None


def ett(folder, name):
    frame, results = task_data.ett(folder), {}

    def ours(seed):
        model = Forecaster(horizon=96, seed=seed, threads=THREADS)
        model.fit(frame[:8640], valid=frame[8640:11_520])
        results[seed] = model.evaluate(frame, after=frame.index[11_519])
        return results[seed]["mse"]

    yield "MSE", ours, "ridge", task_peers.ridge(frame.to_numpy(), 96, [8640, 11_520, 14_400])
    yield "80% interval", lambda seed: 100 * results[seed]["coverage"], "", None


def translate(folder, name):
    from sacrebleu import corpus_bleu

    (train, test), seconds = task_data.pairs(folder), int(name.removeprefix("french-"))

    def ours(seed):
        return (
            Translator(max_time=seconds, seed=seed, threads=THREADS)
            .fit(*train)
            .evaluate(*test)["bleu"]
        )

    if seconds > 150:
        yield "BLEU", ours, "", None
        return
    model = Translator()
    rows = task_peers.torch_network(model, train, test, seconds)
    written = [model._tokenizers[1].decode(row).partition("\n")[0].strip() for row in rows]
    yield "BLEU", ours, "PyTorch, greedy", corpus_bleu(written, [test[1]]).score


CASES = (
    dict.fromkeys(task_data.CLASSES, classify)
    | dict.fromkeys(task_data.TAGS, tag)
    | dict.fromkeys(task_data.SERIES, forecast)
    | {"etth1": ett, "french-150": translate, "french-300": translate}
)


def show(score):
    return "" if score is None else f"{score:.4g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with classify/, tag/ and the rest")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    keep_to_threads()
    logging.disable(logging.WARNING)
    print(hardware())
    row = table("data", "measure", "greycells", "each seed", "seconds", "peer", "its score")

    for name in options.only:
        for measure, ours, peer, theirs in CASES[name](options.data, name):
            start, seeds = time.perf_counter(), range(1 if CASES[name] in (ett, translate) else 3)
            scores = list(map(ours, seeds))
            took = (time.perf_counter() - start) / len(seeds)
            row(
                name,
                measure,
                show(np.mean(scores)),
                ", ".join(map(show, scores)),
                f"{took:.0f}",
                peer,
                show(theirs),
            )


if __name__ == "__main__":
    main()
