import random

import numpy as np
import pytest

import gpupipe as gp
from tests.properties.steps import opaque
from tests.support import assert_resumes, listed, outcomes


def packed_by_hand(sequences, length, overflow, eos, pad):
    rows = [[]]
    for sequence in sequences:
        tail = [] if eos is None else [eos]
        tokens = (sequence if overflow == "split" else sequence[: length - len(tail)]) + tail
        while tokens:
            room = length - sum(map(len, rows[-1]))
            if room == 0 or (overflow != "split" and room < len(tokens)):
                rows.append([])
                continue
            rows[-1].append(tokens[:room])
            tokens = tokens[room:]

    def filled(values, fill):
        return values + [fill] * (length - len(values))

    return [
        {
            "tokens": filled([token for part in row for token in part], pad),
            "segment_ids": filled([number for number, part in enumerate(row, 1) for _ in part], 0),
            "positions": filled([index for part in row for index in range(len(part))], 0),
        }
        for row in rows
        if row
    ]


@pytest.mark.parametrize("overflow", ["split", "truncate"])
@pytest.mark.parametrize("eos", [None, 99])
@pytest.mark.parametrize("pure", [True, False])
def test_matches_a_loop(overflow, eos, pure, device):
    rng = random.Random(0)
    sequences = [[rng.randrange(1, 50) for _ in range(rng.choice([0, 1, 2, 3, 5, 8, 19]))] for _ in range(30)]

    def build():
        source = gp.Dataset.from_tensor_slices(gp.Ragged.from_rows(sequences)).to_device(device)
        return (source if pure else source.map(opaque(lambda x: x))).pack(8, overflow, eos, pad=7)

    expected = packed_by_hand(sequences, 8, overflow, eos, 7)
    assert (assert_resumes(build) if device == "cpu" else listed(build())) == expected
    assert listed(build().batch(4).unbatch()) == expected


def test_a_sequence_that_is_too_long_is_an_error_in_its_place():
    dataset = gp.Dataset.from_list([[1, 2], [3, 4, 5], [6]]).pack(2, "error").map(lambda row: row["tokens"])
    assert outcomes(dataset) == [[1, 2], "SpecError", [6, 0]]


def test_dtypes():
    source = gp.Dataset.from_list([np.ones(3, np.uint16)])
    dtypes = {name: array.dtype for name, array in next(iter(source.pack(4))).items()}
    assert dtypes == {"tokens": np.uint16, "segment_ids": np.int32, "positions": np.int32}
    with pytest.raises(gp.SpecError, match="does not fit"):
        source.pack(4, eos=70_000)
    with pytest.raises(gp.SpecError, match="vector of integers"):
        gp.Dataset.from_list([{"tokens": [1]}]).pack(4)
