"""Each task's training and prediction, beside the same network in PyTorch, on the same batches.

Both sides get their batches ready made. greycells uses its own, dearer optimiser.
"""

import argparse
from itertools import cycle
from pathlib import Path

import numpy as np
import task_data
import torch
from measuring import THREADS, hardware, keep_to_threads, seconds, table
from torch_tasks import labelled, stepper, twin_of, untrained

from greycells import Classifier, Forecaster, Regressor, Tagger, Translator
from greycells.networks.tape import Tape
from greycells.tasks.translate.search import translate
from greycells.training.ensemble import Batch, predicted

PREDICTED = 1024


def compare(model, *data, warm_up=3):
    run, rng = untrained(model, *data), np.random.default_rng(0)
    objective, twin, ensemble = run.objective, twin_of(model), run.objective.ensemble
    examples, theirs, backend = objective.examples, stepper(twin), ensemble.backend
    draws = [rng.choice(len(examples), objective.batch_size) for _ in range(20)]
    made = [labelled(examples, which) for which in draws]
    batches = cycle([twin.prepare(*batch) for batch in made])
    fed = (Batch(examples, which, backend, rng=rng) for which in draws)
    our_batches = cycle([ensemble.feed(batch) | ensemble.loss.feed(batch) for batch in fed])

    def ours():
        tape, given = Tape(backend, run.optimiser.gradients, rng), next(our_batches)
        ensemble.loss_plan(ensemble.scopes[0], tuple(given))(tape, *given.values())
        tape.backward()
        run.optimiser.step(0.003, tape.sparse_rows())

    for _ in range(warm_up):  # so that both translators have learned to end a sentence
        ours()
        theirs(next(batches))
    training = seconds({"ours": ours, "torch": lambda: theirs(next(batches))}, budget=2, rounds=5)

    chosen = rng.choice(len(examples), PREDICTED)
    ranked = chosen[np.argsort(examples.inputs.sequences.lengths[chosen])]  # to spare it padding
    pieces = list(map(examples.inputs.take, np.split(ranked, 8)))
    prepared = list(map(twin.prepare, pieces))
    fed = [ensemble.feed(Batch(examples, which, backend)) for which in np.split(ranked, 8)]

    def predict():
        for inputs, given in zip(pieces, fed, strict=True):
            if model.kind == "translate":  # greedily, on both sides
                longest = np.full(len(inputs), 3 * inputs.sequences.steps + 10)
                translate(ensemble.executor, inputs, model.tokenizers_[1].newline, 1, longest, ())
            else:
                predicted(ensemble.executor, None, given)

    @torch.inference_mode()
    def torch_predict():
        for batch in prepared:
            twin.eval()(*batch)

    return training, seconds({"ours": predict, "torch": torch_predict}, budget=1, rounds=5)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with classify/, tag/ and the rest")
    folder = parser.parse_args().data
    keep_to_threads()
    torch.set_num_threads(THREADS)
    settings = {"members": 1, "threads": THREADS, "seed": 0, "precision": "float32"}
    vowels, speakers = task_data.classes(folder, "vowels")[0]
    cases = {
        "classify": lambda: compare(Classifier(**settings), *task_data.classes(folder, "sst2")[0]),
        "regress": lambda: compare(
            Regressor(reservoir_size=0, **settings), vowels, np.float64(speakers)
        ),
        "tag": lambda: compare(Tagger(**settings), *task_data.tags(folder, "ewt")[0]),
        "forecast": lambda: compare(
            Forecaster(horizon=96, **settings), task_data.ett(folder)[:8640]
        ),
        "translate": lambda: compare(
            Translator(**settings), *task_data.pairs(folder)[0], warm_up=40
        ),
    }
    print(hardware())
    row = table(
        "task", "step, ms", "PyTorch", "ratio", f"{PREDICTED:,} predictions, ms", "PyTorch", "ratio"
    )
    for name, case in cases.items():
        row(
            name,
            *(
                cell
                for t in case()
                for cell in (
                    f"{1e3 * t['ours']:.1f}",
                    f"{1e3 * t['torch']:.1f}",
                    f"{t['torch'] / t['ours']:.1f}x",
                )
            ),
        )


if __name__ == "__main__":
    main()
