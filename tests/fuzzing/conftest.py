"""Seeded fuzzing: a few cases in CI, or each fuzzer for GREYCELLS_FUZZ_SECONDS of CPU time."""

import itertools
import json
import logging
import os
import random
import signal
import sys
import traceback
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest

from greycells import InputError

SECONDS = float(os.environ.get("GREYCELLS_FUZZ_SECONDS", 0))
BYTES = 1 << 30  # more than the process has already, for one case
ODD_VALUES = [
    *(None, True, False, "", "x", "\ud800", "\0", "9" * 5000, [], [[]], [None], {}, {"x": 1}),
    *(0, 1, -1, 2, 3, 255, 10_000, 65_536, 2**31 - 1, 2**31, 2**63, -(2**63), 10**400),
    *(0.0, 0.5, -0.5, 1e-320, 1e38, 1e308, float("inf"), float("-inf"), float("nan")),
]
ODD_TEXTS = [
    *'\t\n\r ,:;#@%?_-.|"\0\x0b\x1c\x85\u2028\ufeff²٣é',
    *("\n\n", "nan", "inf", "1e999", "0", "-1", "9" * 5000, " " * 50_000, "a." * 20_000),
]


def cpu_seconds():
    """With those of child processes, in which some files are read."""
    return sum(os.times()[:4])


class Hang(BaseException):
    pass


@pytest.fixture
def fuzz(request, capped):
    """Calls `attempt(rng)` for seed after seed. It must return, or raise an InputError."""

    def run(attempt, cases, once_failed=()):
        start, outcomes, faults = cpu_seconds(), Counter(), {}
        for seed in itertools.count() if SECONDS else [*range(cases), *once_failed]:
            if SECONDS and cpu_seconds() > start + SECONDS:
                break
            try:
                with capped(seconds=30):
                    attempt(random.Random(seed))
                outcomes["results"] += 1
            except InputError:
                outcomes["refusals"] += 1
            except (Exception, Hang) as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                report = "".join(traceback.format_exception(error, limit=-4, chain=False))
                if (where := (place.filename, place.lineno)) not in faults:
                    faults[where] = f"Seed {seed}: {report:.1500}"
                    print(faults[where], flush=True)  # a long run shows its faults as it goes
        print(f"{request.node.name}: {dict(outcomes)} in {cpu_seconds() - start:.0f} s")
        assert not faults, "\n".join(faults.values())
        assert min(outcomes["results"], outcomes["refusals"]) > outcomes.total() / 20

    logging.disable()  # or pytest keeps every notice
    yield run
    logging.disable(logging.NOTSET)


@pytest.fixture
def capped():
    """Gives a context in which too much memory is a MemoryError, and too much CPU time a Hang."""
    if sys.platform != "linux":
        pytest.skip("needs Linux's limits on memory and CPU time")
    return caps


@contextmanager
def caps(seconds):
    import resource

    def give_up(*_):
        raise Hang

    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    limits, handler = resource.getrlimit(resource.RLIMIT_AS), signal.signal(signal.SIGPROF, give_up)
    resource.setrlimit(resource.RLIMIT_AS, (mapped + BYTES, limits[1]))
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_AS, limits)


@pytest.fixture(scope="session")
def changed_json():
    """Gives a copy of some JSON with a value or two replaced, nudged, dropped or repeated."""

    def changed(rng, original):
        data = json.loads(json.dumps(original))
        for _ in range(rng.choice([1, 1, 1, 2, 3])):
            # Each field is as likely as any other, however long the lists around it are.
            fields = {}
            for field, parent, key in places(data):
                fields.setdefault(field, []).append((parent, key))
            if not fields:
                break
            parent, key = rng.choice(rng.choice(list(fields.values())))
            value, kind = parent[key], rng.random()
            if kind < 0.1:
                del parent[key]
            elif kind < 0.2:
                other, its_key = rng.choice(rng.choice(list(fields.values())))
                parent[key] = json.loads(json.dumps(other[its_key]))
            elif kind < 0.4 and isinstance(value, dict):
                value["stray"] = 1
            elif kind < 0.6 and type(value) in (int, float) and abs(value) < 1e300:
                parent[key] = rng.choice([value + 1, value - 1, value * 2, value * 1000, -value, 0])
            elif kind < 0.6 and isinstance(value, list | str):
                parent[key] = rng.choice([value[1:], value[:1], value[::-1], value * 2])
            else:
                parent[key] = json.loads(json.dumps(rng.choice(ODD_VALUES)))
        return data

    return changed


def places(item, field=""):
    if isinstance(item, dict | list):
        for key in item if isinstance(item, dict) else range(len(item)):
            inner = f"{field}.{key if isinstance(item, dict) else ''}"
            yield inner, item, key
            yield from places(item[key], inner)


@pytest.fixture(scope="session")
def changed_text():
    """Gives the bytes of a text with a few stretches replaced, dropped, repeated or moved."""

    def changed(rng, text):
        for _ in range(rng.randint(1, 4)):
            start, other = rng.randrange(len(text) + 1), rng.randrange(len(text) + 1)
            end = start + rng.choice([0, 0, 1, 1, 3, 20, 500])
            pieces = [
                "",
                rng.choice(ODD_TEXTS),
                text[other : other + 30],
                text[start:end][:30] * 300,
            ]
            text = text[:start] + rng.choices(pieces, [3, 6, 2, 1])[0] + text[end:]
        data = bytearray(text.encode(rng.choices(["utf-8", "utf-16"], [20, 1])[0]))
        if data and rng.random() < 0.05:
            data[rng.randrange(len(data))] = rng.randrange(256)
        return bytes(data)

    return changed
