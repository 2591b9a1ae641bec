"""Random pipelines on the paths that only large sources take: compiled, shared among threads, and in pieces."""

import pytest

from gpupipe.devices import joining, pieces
from gpupipe.devices.cpu import copies, crew
from tests.properties.test_random_pipelines import SEEDS, pipeline
from tests.support import assert_resumes, listed, outcomes


def treat_as_large(monkeypatch):
    monkeypatch.setattr(copies, "COMPILED_FROM_BYTES", 1)
    monkeypatch.setattr(crew, "_PIECE_BYTES", 7)
    monkeypatch.setattr(crew, "_LEAST_SHARED_BYTES", 16)
    monkeypatch.setattr(joining, "_WIDE_ROW_BYTES", 8)
    monkeypatch.setattr(pieces, "_BYTES_PER_CORE", 40 / pieces.cpu_count())


@pytest.mark.parametrize("seed", range(SEEDS))
def test_elements_errors_and_states_are_those_of_the_plain_paths(seed, monkeypatch):
    expected = outcomes(pipeline(seed, "cpu", unpredictable=True)[0], 10)
    treat_as_large(monkeypatch)
    assert assert_resumes(lambda: pipeline(seed, "cpu", unpredictable=True)[0], limit=10) == expected
    dataset, items = pipeline(seed, "cpu")
    assert listed(dataset) == items
