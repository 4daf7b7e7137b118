"""What a practitioner would reach for, tuned on the training data alone."""

import itertools
import tempfile
import time
import warnings

import numpy as np


def tfidf_svm(train, test):
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    features = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=r"\S+")
    search = GridSearchCV(LinearSVC(), {"C": [0.1, 0.3, 1, 3, 10]}, cv=3)
    return make_pipeline(features, search).fit(*train).score(*test)


def crf(train, sentences):
    import pycrfsuite

    def features(words):
        padded = ["<s>", "<s>", *(word.lower() for word in words), "</s>", "</s>"]
        return [
            [f"{offset}={padded[i + 2 + offset]}" for offset in range(-2, 3)]
            + [
                f"{side}{n}={part}"
                for n in (1, 2, 3)
                for side, part in (("p", w[:n]), ("s", w[-n:]))
            ]
            + [f"shape={w.istitle()}{w.isupper()}{w.isdigit()}"]
            for i, w in enumerate(words)
        ]

    trainer = pycrfsuite.Trainer(
        params={"c1": 0.1, "c2": 0.1, "max_iterations": 100}, verbose=False
    )
    for words, tags in zip(*train, strict=True):
        trainer.append(features(words), tags)
    with tempfile.TemporaryDirectory() as folder:
        trainer.train(f"{folder}/crf")
        tagger = pycrfsuite.Tagger()
        tagger.open(f"{folder}/crf")
        return [tagger.tag(features(words)) for words in sentences]


def holt_winters(values, horizon, season):
    from statsmodels.tsa.holtwinters import ExponentialSmoothing

    with warnings.catch_warnings(action="ignore"):
        fits = [
            ExponentialSmoothing(
                values, trend=trend, damped_trend=damped, seasonal=seasonal, seasonal_periods=season
            ).fit()
            for trend, damped, seasonal in itertools.product(
                ("add", "mul"), (False, True), ("add", "mul")
            )
        ]
    return min(fits, key=lambda fit: fit.aic).forecast(horizon)


def ridge(values, horizon, bounds, behind=336):
    """One direct model for all columns, measured from the last value. Returns the test MSE."""

    def windows(first, last):
        both = np.lib.stride_tricks.sliding_window_view(
            values[max(0, first - behind) : last], behind + horizon, 0
        )
        both = both.reshape(-1, behind + horizon)
        return np.hsplit(both - both[:, behind - 1, None], [behind])

    (x, y), valid, test = (windows(*pair) for pair in itertools.pairwise([0, *bounds]))
    fits = [
        np.linalg.solve(x.T @ x + penalty * np.eye(behind), x.T @ y) for penalty in (1, 1e2, 1e4)
    ]
    best = min(fits, key=lambda weights: np.mean((valid[0] @ weights - valid[1]) ** 2))
    return np.mean((test[0] @ best - test[1]) ** 2)


def torch_network(model, train, test, seconds):
    """The same network in PyTorch with AdamW, for a set time; its raw outputs for the test data."""
    import torch
    from torch_tasks import stepper, twin_of, untrained

    objective, rng = untrained(model, *train).objective, np.random.default_rng(0)
    examples, twin = objective.examples, twin_of(model)
    step, start = stepper(twin), time.perf_counter()
    while (done := (time.perf_counter() - start) / seconds) < 1:
        # Examples of like length go together, so that little time is spent on padding.
        pool = rng.permutation(len(examples))[: 16 * objective.batch_size]
        ranked = pool[np.argsort(examples.inputs.sequences.lengths[pool], kind="stable")]
        pieces = np.array_split(ranked, -(-len(pool) // objective.batch_size))
        for index in rng.permutation(len(pieces)):
            batch = twin.prepare(
                examples.inputs.take(pieces[index]), examples.answers_of(pieces[index])
            )
            step(batch, min((done + 0.005) / 0.02, 1, (1 - done) / 0.6))
    inputs = model._encode(test).inputs
    with torch.inference_mode():
        return twin.eval()(*twin.prepare(inputs.take(np.arange(len(test[0])))))
