"""Comparing elements, and restoring at every position."""

import json

import numpy as np

import gpupipe as gp
from gpupipe.core import nest
from gpupipe.core.arrays import to_host


def plain(value):
    """An element as Python lists and numbers. A nested dataset becomes the list of its elements."""

    def leaf(part):
        if isinstance(part, gp.Dataset):
            return listed(part)
        if isinstance(part, gp.Ragged):
            return part.to_list()
        return to_host(part).tolist() if hasattr(part, "tolist") else part

    return nest.map_leaves(leaf, value)


def listed(elements):
    return [plain(element) for element in elements]


def outcomes(iterator, limit=10_000):
    """Like `listed`, with the name of its type in place of each error."""
    iterator, seen = iter(iterator), []
    while len(seen) < limit:
        try:
            seen.append(plain(next(iterator)))
        except StopIteration:
            break
        except Exception as error:
            seen.append(type(error).__name__)
    return seen


def assert_same(found, expected, rtol=0.0):
    """Same structure, shapes, dtypes and values."""
    ours, structure = nest.flatten(found)
    theirs, expected_structure = nest.flatten(expected)
    assert structure == expected_structure
    for a, b in zip(map(to_host, ours), theirs, strict=True):
        if rtol and np.asarray(b).dtype.kind == "f":
            np.testing.assert_allclose(a, b, rtol=rtol, atol=rtol, strict=True)
        else:
            np.testing.assert_array_equal(a, b, strict=True)


def assert_resumes(build, rebuild=None, limit=200):
    """A state taken at any position gives a newly built pipeline the remaining elements and the same next pass."""
    dataset = build()
    iterator = iter(dataset)
    states, seen = [], []
    while len(seen) < limit:
        states.append(json.dumps(iterator.state_dict()))
        step = outcomes(iterator, 1)
        if not step:
            states.append(json.dumps(iterator.state_dict()))
            break
        seen += step
    next_pass = outcomes(dataset, limit)
    for position, state in enumerate(states):
        restored = (rebuild or build)()
        resumed = iter(restored)
        resumed.load_state_dict(json.loads(state))
        wanted = limit - position if len(seen) == limit else limit
        assert outcomes(resumed, wanted) == seen[position:], f"restored at {position}"
        assert outcomes(restored, limit) == next_pass, f"the pass after one restored at {position}"
    return seen
