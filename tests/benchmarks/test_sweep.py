"""The sweep at a tiny scale. Its figures mean nothing here."""

import json
import re

import numpy as np
import pytest

import gpupipe as gp
from benchmarks import harness
from benchmarks.sweep import __main__ as command
from benchmarks.sweep import cells, tables
from benchmarks.sweep.benches import BENCHES
from benchmarks.sweep.cases import CASES
from benchmarks.sweep.interfaces import INTERFACES, summarize

# Public names that are no source or operation, and two that are workloads of `python -m benchmarks`.
NOT_CASES = """
    as_jax as_torch as_numpy_iterator apply cardinality element_spec explain fingerprint ignored_errors of profile
    AUTOTUNE INFINITE_CARDINALITY UNKNOWN_CARDINALITY CheckpointError DataLossError DeviceError SpecError
    Dataset DatasetSpec Ragged RaggedSpec TensorSpec FixedLenFeature VarLenFeature array_module devices
    Checkpoint CheckpointManager checkpoint_name read_checkpoint save_arrays restore_array extend graph image
    save distribute
"""


def test_every_source_and_operation_has_a_case():
    public = {name for name in [*dir(gp), *dir(gp.Dataset)] if not name.startswith("_")}
    public |= {f"image.{name}" for name in gp.image.__all__}
    covered = {name for case in CASES for name in case.partition(" (")[0].split(" + ")}
    assert public - set(NOT_CASES.split()) == covered


def test_every_case_has_a_peer_and_spans_the_batch_sizes():
    for name, case in CASES.items():
        assert case.peers and {1, 8192} <= {point.batch for point in case.points}, name
    assert all(cell.count > cell.point.batch for cell in cells.plan())


@pytest.mark.parametrize("name", CASES)
def test_contenders_agree(name, tmp_path):
    for module in ("tensorflow", "torch", "pyarrow", "PIL"):
        pytest.importorskip(module)
    cell = next(cell for cell in cells.plan() if cell.case == name and cell.point.batch == 300)
    small = cell._replace(point=cell.point._replace(batch=7), count=30)
    results = {who: result for library in BENCHES for _, who, result in cells.measure(library, [small], tmp_path, 0)}
    assert set(results) == {"gpupipe", "copy", *CASES[name].peers}
    assert all("rate" in result for result in results.values()), results
    assert harness.problems(results, CASES[name].tolerance) == []


@pytest.mark.parametrize(
    ("check", "noticed"),
    [("bytes", "order value dtype shape"), ("sum", "value dtype shape"), ("shapes", "dtype shape")],
)
def test_the_check_notices_what_it_promises(check, noticed):
    rows = np.arange(12).reshape(4, 3)
    changed = {"order": rows[::-1], "value": rows + 1, "dtype": rows.astype(np.int32), "shape": rows.reshape(4, 3, 1)}
    results = {name: {"summary": summarize(check, [batch])} for name, batch in {"ours": rows, **changed}.items()}
    assert {problem.split()[0] for problem in harness.disagreements(results, 0)} == set(noticed.split())


def test_a_pass_in_which_jax_compiles_is_not_timed():
    jax = pytest.importorskip("jax")
    double, lengths, passes = jax.jit(lambda x: x * 2), [1, 1, 2, 2, 2, 2], []

    def start_pass():
        passes.append(lengths[len(passes)])
        return [double(np.ones(passes[-1], np.float32))]

    assert harness.measure("gpupipe", start_pass, lambda batches: {}, 0)["passes"] == 3
    assert passes == lengths


def test_gpupipe_is_timed_again_beside_stored_peers(tmp_path, capsys):
    pytest.importorskip("torch")
    pytest.importorskip("jax")
    options = ["ragged_batch", "zip", "--batch", "300", "--scale", "0.05", "--seconds", "0", "--out", str(tmp_path)]

    def run(*more):
        assert command.main([*options, *more]) == 0
        return json.loads((tmp_path / "sweep.json").read_text()), capsys.readouterr().out

    before, _ = run("--contender", "torch")
    after, table = run("--contender", "gpupipe")
    assert len(before) == len(INTERFACES) and len(after) == 2 * len(INTERFACES)
    assert all(after[key]["torch"] == results["torch"] and "gpupipe" in after[key] for key, results in before.items())
    assert len(re.findall(r"`zip` .*\| torch \d", table)) == len(INTERFACES)


def test_tables_put_the_worst_first():
    chosen = [cell for cell in cells.plan() if cell.case in ("take", "zip") and cell.point.batch == 300]
    rates = {"gpupipe": 100, cells.LONGER: 80, "torch": 25, "tf.data": 50, "copy": 400}
    measured = {cell.key: {who: {"rate": rate} for who, rate in rates.items()} for cell in chosen}
    measured[chosen[-1].key]["torch"] = {"rate": 100.1}
    found = tables.compare(chosen, measured)
    assert tables.totals(found) == "Over 6 cells of 2 cases, the median ratio is 2.0, and a peer wins 1."
    assert tables.by_case(found).splitlines()[2:] == [
        "| `zip` | tf.data, torch | **0.99** | 2.0 | 0.25 | 1.25 |",
        "| `take` | tf.data | 2.0 | 2.0 | 0.25 | 1.25 |",
    ]
    assert tables.losses(found).splitlines()[2:] == ["| `zip` | 3.2 kB uint8 | 300 | torch | 2.0 | 2.0 | **0.99** |"]
    assert tables.ranking(found).splitlines()[2].startswith("| `zip` | 3.2 kB uint8 | 300 | as_jax |")
