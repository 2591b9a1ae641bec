import json
import runpy
from pathlib import Path

import numpy as np

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "language_model.py")


def test_it_runs_as_it_is(capsys, monkeypatch, device):
    monkeypatch.setenv("GPUPIPE_DEVICE", device)
    runpy.run_path(EXAMPLE, run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("step 0: inputs (8, 256)")
    assert lines[-1] == "the same batch after a restore: True"


def test_targets_follow_inputs_within_a_document(tmp_path):
    example, path = runpy.run_path(EXAMPLE), tmp_path / "tokens.bin"
    example["tokenize"](json, path)
    text = np.fromfile(path, np.uint16).astype(np.uint8).tobytes()
    with example["batches"]({path: 1.0}).as_numpy_iterator() as batches:
        batch = next(batches)
    assert (batch["inputs"][:, 1:] == batch["targets"][:, :-1]).all()
    assert (batch["counts_in_loss"] == (batch["inputs"] != example["END_OF_TEXT"])).all()
    for inputs, segments in zip(batch["inputs"], batch["segment_ids"], strict=True):
        assert bytes(inputs[(segments == 1) & (inputs < 256)].tolist()) in text
