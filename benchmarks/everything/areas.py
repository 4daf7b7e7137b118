"""Run one area at each of several scales, in a folder for each: `areas.py AREA SCALE ...`."""

import contextlib
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

import networks
import tasks
import torch
from cases import THREADS, failed

torch.set_num_threads(THREADS)
area, *scales = sys.argv[1:]
for scale in scales:
    Path(scale).mkdir()
    with contextlib.chdir(scale):
        try:
            (vars(tasks) | vars(networks))[area](float(scale))
        except Exception:
            failed("the rest")
