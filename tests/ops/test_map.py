import itertools
import traceback
from collections import namedtuple

import numpy as np
import pytest

import gpupipe as gp
from tests.properties.steps import opaque
from tests.support import assert_resumes, listed

Dataset = gp.Dataset
Pair = namedtuple("Pair", "x y")


def test_a_tuple_is_spread_and_other_nests_are_not(device):
    def source(nest):
        return Dataset.from_tensor_slices(nest).to_device(device)

    assert listed(source(([1], [2])).map(lambda x, y: x + y)) == [3]
    assert listed(source(Pair([1], [2])).map(lambda pair: pair.x + pair.y)) == [3]
    assert listed(source({"x": [1], "y": [2]}).map(lambda row: row["x"] + row["y"])) == [3]


def test_on_changes_one_component(device):
    dataset = Dataset.from_tensor_slices({"x": [1, 2], "y": Pair([3, 4], [5, 6])}).to_device(device)
    assert listed(dataset.map(lambda x: (x, -x), on="x").take(1)) == [{"x": (1, -1), "y": Pair(3, 5)}]
    with pytest.raises(gp.SpecError, match="on='z' names no component"):
        list(dataset.map(abs, on="z"))


def test_an_impure_function_runs_once_for_each_element_demanded():
    counter = itertools.count()
    iterator = iter(Dataset.range(1000).map(lambda x: next(counter)).batch(4))
    assert next(iterator).tolist() == [0, 1, 2, 3]
    assert next(counter) == 4


def test_an_error_keeps_its_type_and_traceback_and_gains_a_position():
    def explode(x):
        if x == 2:
            raise KeyError("two")
        return x

    with pytest.raises(KeyError) as caught:
        list(Dataset.range(5).map(explode, name="lookup").prefetch())
    assert caught.value.__notes__ == ["gpupipe: raised in map 'lookup' at element 2"]
    assert traceback.extract_tb(caught.value.__traceback__)[-1].name == "explode"


def test_stop_iteration_is_not_the_end():
    with pytest.raises(RuntimeError, match="StopIteration escaped"):
        list(Dataset.range(3).map(lambda x: next(iter(()))))


def test_a_list_of_arrays_is_refused():
    with pytest.raises(gp.SpecError, match=r"tuple.*np\.stack"):
        list(Dataset.from_tensors(np.ones(2)).map(lambda x: [x, x]))


def test_text_compares_with_str():
    countries = Dataset.from_tensor_slices(["US", "Österreich", " US,1"])
    assert listed(countries.filter(lambda text: text == "US")) == [b"US"]
    assert listed(countries.map(lambda text: text.split(",")[0].strip() != "US")) == [False, True, False]
    assert listed(countries.batch(3).map(lambda texts: texts == "Österreich")) == [[False, True, False]]


def test_text_formats_as_what_it_says():
    names = Dataset.from_tensors("é").map(lambda name: (f"{name}.jpg", str(name), "dir/" + name))
    assert [part.decode() for part in names.get_single_element()] == ["é.jpg", "é", "dir/é"]


def test_a_predicate_must_give_one_bool():
    with pytest.raises(gp.SpecError, match="must return one bool"):
        list(Dataset.range(4).batch(2).filter(lambda x: x > 0))


def test_buffered_named_tuples_come_back_as_their_class():
    seen = assert_resumes(lambda: Dataset.range(6).map(opaque(lambda x: Pair(x, str(x)))).shuffle(3))
    assert {type(element) for element in seen} == {Pair}


@pytest.mark.parametrize("select", [lambda d: d.skip(5), lambda d: d.shard(2, 0), lambda d: d.split([0.001, 0.999])[0]])
def test_a_generator_that_dies_among_dropped_elements_is_not_a_short_pass(select):
    def dying():
        yield 0
        raise KeyError("lost")

    with pytest.raises(KeyError):
        list(select(Dataset.from_generator(dying, np.int64)))
