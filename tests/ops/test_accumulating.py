import numpy as np
import pytest

import gpupipe as gp
from tests.support import assert_resumes, listed, outcomes

Dataset = gp.Dataset


def test_scan_may_update_its_state_in_place(device):
    def add(state, x):
        state["total"] += x
        return state, state["total"]

    initial = {"total": np.zeros(2, np.int64)}
    seen = assert_resumes(lambda: Dataset.range(4).to_device(device).scan(initial, add))
    assert seen == [[0, 0], [1, 1], [3, 3], [6, 6]]


def test_unique_text_and_wrong_elements():
    assert assert_resumes(lambda: Dataset.from_list(["b", "a", "b", "c", "a"]).unique()) == [b"b", b"a", b"c"]
    with pytest.raises(gp.SpecError, match="one integer or one text"):
        Dataset.from_list([1.5]).unique()


def test_reduce():
    assert Dataset.range(5).reduce(0, lambda total, x: total + x) == 10
    assert Dataset.from_list(["US", "FR", "US"]).reduce(0, lambda count, x: count + (x == "US")) == 2
    assert Dataset.range(0).reduce(7, lambda total, x: total + x) == 7


def test_get_single_element():
    assert Dataset.range(3).batch(3).get_single_element().tolist() == [0, 1, 2]
    for count in (0, 2):
        with pytest.raises(ValueError, match="get_single_element"):
            Dataset.range(count).get_single_element()


def test_ignore_errors_counts_and_logs(caplog):
    dataset = Dataset.range(5).map(lambda x: 4 // (int(x) % 2)).ignore_errors(log_warning=True).batch(9)
    assert listed(dataset) == [[4, 4]]
    assert dataset.ignored_errors() == {"ZeroDivisionError": 3}
    assert "skipped element 4" in caplog.text


@pytest.mark.parametrize(("length", "seen"), [(3, [0, 1, 2]), (2, [0, 1, "ValueError"]), (4, [0, 1, 2, "ValueError"])])
def test_assert_cardinality(length, seen):
    dataset = Dataset.range(3).filter(lambda x: x >= 0).assert_cardinality(length)
    assert len(dataset) == length
    assert outcomes(dataset.ignore_errors(), len(seen) + (length == 3)) == seen


def test_a_restored_scan_state_keeps_its_python_types():
    assert_resumes(lambda: Dataset.range(4).scan(0, lambda seen, x: (seen + [1] if x else [1], np.size(seen))))  # noqa: RUF005
    narrow = Dataset.range(4, output_type=np.float32)
    assert_resumes(lambda: narrow.scan(np.float32(0), lambda last, x: (float(x), (last * x).itemsize)))
