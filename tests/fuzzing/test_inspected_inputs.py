"""A changed text of numbers is refused, or gives steps that a network can read."""

import numpy as np

from greycells.inspector.inputs import numeric_sequences

TEXTS = [(1, "3 1 4, 1 5"), (1, "0.5\n-1e-3\n\n2\n"), (2, "1, 2\n3.5,4\nnan 6\n" * 2)]


def test_inspected_numbers(fuzz, changed_text):
    def attempt(rng):
        (features, text), gaps = rng.choice(TEXTS), rng.random() < 0.7
        changed = changed_text(rng, text).decode(errors="replace")
        (steps,) = numeric_sequences(changed, features, gaps)
        assert steps.shape[1:] == (features,)
        assert steps.size == len(changed.replace(",", " ").split()) > 0
        assert np.isfinite(steps[~np.isnan(steps)] if gaps else steps).all()

    fuzz(attempt, 500, once_failed=[465_391])
