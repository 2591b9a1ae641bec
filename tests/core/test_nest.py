import json
from collections import OrderedDict, namedtuple

import pytest

from gpupipe.core import nest

Pair = namedtuple("Pair", "b a")


@pytest.mark.parametrize(
    "value", [1, (1, None, (2,)), {"b": 1, "a": {3: 2}}, OrderedDict(b=1, a=2), Pair({"z": 1, "y": 2}, 3)]
)
def test_a_stored_structure_puts_each_leaf_back_in_its_place(value):
    leaves, structure = nest.flatten(value)
    restored = nest.from_json(json.loads(json.dumps(nest.to_json(structure)))).unflatten(leaves)
    assert restored == value
    assert type(restored) is type(value)
