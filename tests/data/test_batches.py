from types import SimpleNamespace

import numpy as np
import pytest

from greycells.data.batches import BpttBatches, Examples, lines_of, pairs_at, whole, windows_of
from greycells.data.shuffling import shuffled
from greycells.tasks.language.objective import hold_out

IDS = np.arange(20_001)  # so that a token says where it came from


@pytest.mark.parametrize("count", [1, 2, 6, 97, 1000])
def test_every_epoch_has_each_item_once(count):
    epochs = shuffled(np.arange(3 * count), count, seed=1).reshape(3, count)
    assert (np.sort(epochs) == np.arange(count)).all()
    assert count < 97 or (epochs[0] != epochs[1]).mean() > 0.9


def test_rows_read_on_where_they_carry_and_never_touch_what_is_held_out():
    plan = SimpleNamespace(held_out=2048, validated=2048)
    train, valid = hold_out(whole(IDS), None, plan, lines=False)
    assert np.histogram(valid.starts, 4, (0, 20_000))[0].tolist() == [2, 2, 2, 2]
    held = valid.batch().targets

    batches, seen, last, carried = BpttBatches(train, 8, 16, seed=0), [], None, []
    for step in range(round(4 * batches.steps_per_epoch)):
        places, carries = batches.places(step)
        tokens, targets = (ids.reshape(8, 16) for ids in pairs_at(IDS, places))
        assert (targets == tokens + 1).all()
        if last is not None:
            carried += (tokens[:, 0] == last + 1)[carries].tolist()
        seen.append(targets)
        last = tokens[:, -1]
    assert np.mean(carried) > 0.98  # all but where a row steps over a held-out block
    assert np.array_equal(np.unique(seen), np.setdiff1d(IDS[1:], held))


def test_windows_overlap_and_reach_the_end():
    windows = windows_of(whole(IDS[:12]), window=4, stride=3)
    assert windows.batch().tokens.reshape(-1, 4)[:, 0].tolist() == [0, 3, 6, 7]
    assert windows.batch().targets[-1] == 11


def test_lines_begin_and_end_with_the_line_end_and_long_ones_are_cut():
    lines = lines_of(np.array([0, 1, 2, 0, 3, 4, 5, 6, 7, 0]), newline=0)
    assert lines.lengths.tolist() == [3, 6]
    assert lines.cut(4).lengths.tolist() == [3, 4, 2]
    assert lines.cut(4).batch().targets.tolist() == [1, 2, 0, 3, 4, 5, 6, 7, 0]
    assert sorted(Examples(lines, 32, seed=0)[0].sequences.lengths) == [3, 6]
