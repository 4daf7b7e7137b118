"""Pitfalls that users of other tools report, each met through the public interface.

Cases about speed count work here. benchmarks/features.py times them.
"""

import logging
import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from greycells import Classifier, Forecaster, InputError, Recurrent
from greycells.backends.cpu import compiler
from greycells.backends.cpu.backend import CpuBackend

QUICK = {"steps": 20, "seed": 0, "members": 1}
ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def shell(*arguments):
    """The bytes that the program prints where the locale knows only ASCII."""
    command = [sys.executable, "-m", "greycells", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, env=os.environ | ASCII_LOCALE)
    assert result.returncode == 0, result.stderr.decode(errors="replace")
    return result.stdout


def test_the_command_line_learns_a_file_of_one_sentence(tmp_path):
    sentence = "It is the brain, the little grey cells on which one must rely"
    (tmp_path / "text").write_text(sentence)
    shell("train", "text", tmp_path / "text", "-o", tmp_path / "model", "--seed", 0)
    options = "--prompt", sentence[:15], "--length", len(sentence) - 15, "--temperature", 0
    assert shell("sample", tmp_path / "model", *options).decode().strip() == sentence


@pytest.mark.parametrize("tokens", ["byte", "subword"])
def test_samples_are_utf8_in_an_ascii_locale(tmp_path, tokens):
    (tmp_path / "text").write_text("Grüße, мир 🙂!\n" * 40, encoding="utf-8")
    options = "--tokens", tokens, "--hidden-size", 16, "--steps", 20, "--seed", 0
    shell("train", "text", tmp_path / "text", "-o", tmp_path / "model", *options)
    options = "--prompt", "мир 🙂", "--length", 400, "--temperature", 5, "--seed", 0
    written = shell("sample", (tmp_path / "model").rename(tmp_path / "модель"), *options).decode(
        "utf-8"
    )
    assert written.startswith("мир 🙂")
    assert not written[5:].isascii()
    assert "\ufffd" not in written


def test_a_short_last_batch_and_other_batch_sizes_compile_nothing():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 9, 3))
    y = X[:, -1, 0] > 0
    Classifier(batch_size=16, **QUICK).fit(X[:160], y[:160]).predict(X[:16])
    compiled = set(compiler._addresses)
    model = Classifier(batch_size=16, **QUICK).fit(X[:101], y[:101])
    together = model.predict_proba(X)
    for count in (1, 7, 33):
        np.testing.assert_allclose(model.predict_proba(X[:count]), together[:count], atol=1e-5)
    assert set(compiler._addresses) == compiled


@pytest.fixture
def work(monkeypatch):
    """A function that counts what a call asks of the backend."""
    counts, scan, matmul = Counter(), CpuBackend.scan, CpuBackend.matmul

    def counted_scan(self, job):
        counts.update(scans=1, steps=job.sequences.positions)
        counts.update(products=len(job.program.matrices) * job.sequences.positions)
        return scan(self, job)

    def counted_matmul(self, left, *arguments, **options):
        out = matmul(self, left, *arguments, **options)
        counts.update(multiplications=left.size * out.shape[1])
        return out

    def count(call):
        counts.clear()
        call()
        return dict(counts)

    monkeypatch.setattr(CpuBackend, "scan", counted_scan)
    monkeypatch.setattr(CpuBackend, "matmul", counted_matmul)
    return count


SIGNAL = np.random.default_rng(0).normal(size=(8, 20, 16))


def both_ways(lengths=None, **options):
    layer = Recurrent("lstm", 16, 16, **options)
    return lambda: layer.vjp(SIGNAL, lengths=lengths, training=True)[2](SIGNAL)


def test_padding_is_not_paid_for(work):
    lengths = [20, 10, 13, 17, 11, 19, 15, 15]  # three quarters of the padded batch
    padded, ragged = work(both_ways()), work(both_ways(lengths))
    for kind in ("steps", "products", "multiplications"):
        assert ragged[kind] == 0.75 * padded[kind]


def test_recurrent_dropout_and_traces_add_no_pass_and_no_product(work):
    assert work(both_ways(recurrent_dropout=0.3)) == work(both_ways())
    layer = Recurrent("lstm", 16, 16)
    plain = work(lambda: layer(SIGNAL))
    assert plain["scans"] == 1
    assert work(lambda: layer.trace(SIGNAL)) == plain


def test_weekdays_with_holidays_are_stated_and_continued(caplog):
    days = pd.bdate_range("2021-01-04", "2022-12-30")
    holidays = (days.month == 12) & days.day.isin([24, 25, 26]) | (days.day_of_year % 40 == 0)
    frame = pd.DataFrame({"date": days, "y": np.sin(np.arange(len(days)))})[~holidays]
    with caplog.at_level(logging.INFO, "greycells"):
        model = Forecaster(horizon=7, **QUICK).fit(frame.sample(frac=1, random_state=0))
    assert "weekdays" in caplog.text
    assert model.predict()["date"].tolist() == pd.bdate_range("2023-01-02", periods=7).tolist()


def test_dates_that_read_both_ways_wait_for_the_option():
    months = pd.date_range("2012-01-01", periods=96, freq="MS")
    frame = pd.DataFrame({"date": months.strftime("03/%m/%Y"), "y": np.sin(np.arange(96))})
    with pytest.raises(InputError, match="day_first"):
        Forecaster(horizon=2, **QUICK).fit(frame)
    forecast = Forecaster(horizon=2, day_first=True, **QUICK).fit(frame).predict()
    assert forecast["date"].tolist() == [pd.Timestamp("2020-01-03"), pd.Timestamp("2020-02-03")]


def test_values_after_the_origin_do_not_change_its_forecast():
    y = np.random.default_rng(0).normal(size=203).cumsum()
    frame = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=203), "y": y})
    model = Forecaster(horizon=3, **QUICK).fit(frame[:200])
    forecast = model.predict()["y"].to_numpy()
    for shift in (0, 1000):  # the one origin's errors give its forecast away
        future = y[200:] + shift
        scores = model.evaluate(frame.assign(y=[*y[:200], *future]))
        assert scores["origins"] == 1
        assert scores["mae"] == pytest.approx(np.abs(forecast - future).mean(), abs=1e-3)
