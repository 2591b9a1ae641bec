"""The last gather of a pass happens a piece at a time, which nobody may be able to tell."""

import numpy as np
import pytest

import gpupipe as gp
from gpupipe.devices import pieces
from gpupipe.devices.cpu.copies import RowCopier
from tests.support import assert_resumes

ROWS = np.random.default_rng(0).integers(0, 100, (43, 50_001), np.uint8)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "_BYTES_PER_CORE", 300_000 // pieces.cpu_count())


def batches(rows=ROWS):
    return gp.Dataset.from_tensor_slices((rows, np.arange(len(rows)))).shuffle(len(rows), seed=0).batch(2)


def test_every_batch_is_whole_and_its_own():
    kept = list(batches())
    assert sorted(np.concatenate([ids for _, ids in kept])) == list(range(43))
    for rows, ids in kept:
        assert np.array_equal(rows, ROWS[ids])
        rows[:] = 255


def test_a_state_may_be_taken_inside_a_piece():
    assert_resumes(batches)


def test_ctrl_c_inside_a_gather_loses_nothing(monkeypatch):
    copy, calls = RowCopier.copy, []

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) % 3 == 0:
            raise KeyboardInterrupt
        copy(*arguments)

    expected = [ids.tolist() for _, ids in batches()]
    monkeypatch.setattr(RowCopier, "copy", interrupted)
    found, iterator = [], iter(batches())
    while len(found) < len(expected):
        try:
            found.append(next(iterator)[1].tolist())
        except KeyboardInterrupt:
            continue
    assert len(calls) > 6
    assert (found, list(iterator)) == (expected, [])


def test_a_batch_that_jax_cannot_hold_fails_alone():
    pytest.importorskip("jax")
    rows = np.arange(43)[:, None].repeat(6300, axis=1)
    rows[13, 5] = 1 << 40
    iterator = iter(gp.Dataset.from_tensor_slices(rows).as_jax())
    assert [int(next(iterator)[0]) for _ in range(13)] == list(range(13))
    with pytest.raises(gp.SpecError, match="does not fit"):
        next(iterator)
    assert [int(row[0]) for row in iterator] == list(range(14, 43))
