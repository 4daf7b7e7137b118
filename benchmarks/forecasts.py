"""The default forecaster, beside statsforecast's AutoETS and its mean with AutoTheta.

    python benchmarks/forecasts.py DATA [SET ...] [--all] [--every N]

DATA has the folder suite/forecast. Each set is forecast once, from the end of its training file.
MASE is seasonal, RMSE is of the mean, and coverage is of the 80% interval. Times are CPU seconds
of fitting and forecasting on one thread. With --every N, statsforecast is given only every Nth
series, so its scores are of those, and its time is scaled up to all. With 0, it is left out.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import hardware, keep_to_threads, table

from greycells import Forecaster

SETS = {  # the horizon and the season
    "m3_yearly": (6, 1),
    "tourism_quarterly": (8, 4),
    "m3_monthly": (18, 12),
    "carparts": (12, 12),
    "m4_hourly": (48, 24),
}
QUICK = ("m3_yearly", "tourism_quarterly")


def each_series(frame, column="y"):
    return [own.to_numpy(float) for _, own in frame.groupby("unique_id", sort=False)[column]]


def mase(forecasts, truth, histories, season):
    """A series that never changed has no scale, and is left out."""
    scales = np.array([np.abs(own[season:] - own[:-season]).mean() for own in histories])
    errors = np.abs(np.subtract(forecasts, truth)).mean(axis=1)
    return f"{np.mean(errors[scales > 0] / scales[scales > 0]):.3f}"


def ours(train, truth, horizon, season, seed):
    start = time.process_time()
    model = Forecaster(horizon=horizon, series="unique_id", seed=seed, threads=1)
    forecast = model.fit(train).predict()
    seconds = time.process_time() - start
    median, mean, low, high = (
        np.array(each_series(forecast, column)) for column in ("y", "y_mean", "y_q10", "y_q90")
    )
    return (
        mase(median, truth, each_series(train), season),
        f"{np.sqrt(np.mean((mean - truth) ** 2)):.4g}",
        f"{np.mean((low <= truth) & (truth <= high)):.1%}",
        f"{seconds:.1f}",
    )


def peers(train, truth, horizon, season, every):
    from statsforecast.models import AutoETS, AutoTheta

    histories, truth = each_series(train)[::every], truth[::every]
    start = time.process_time()
    ets = np.array([AutoETS(season).forecast(own, horizon)["mean"] for own in histories])
    seconds = every * (time.process_time() - start)
    theta = np.array([AutoTheta(season).forecast(own, horizon)["mean"] for own in histories])
    return (
        mase(ets, truth, histories, season),
        f"{seconds:.1f}",
        mase((ets + theta) / 2, truth, histories, season),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="*", help=", ".join(SETS))
    parser.add_argument("--all", action="store_true")
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()

    keep_to_threads()
    print(hardware())
    headings = ["data set".rjust(17), "greycells MASE", "RMSE", "coverage", "seconds"]
    row = table(*headings, *["AutoETS", "seconds", "with AutoTheta"] * bool(given.every))
    for name in given.sets or (SETS if given.all else QUICK):
        train, test = (
            pd.read_csv(given.data / f"suite/forecast/{name}_{part}.csv.gz", parse_dates=["ds"])
            for part in ("train", "test")
        )
        task = train, np.array(each_series(test)), *SETS[name]
        row(name, *ours(*task, given.seed), *(peers(*task, given.every) if given.every else ()))


if __name__ == "__main__":
    main()
