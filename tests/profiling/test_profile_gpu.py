import json

import numpy as np

import gpupipe as gp
from gpupipe.devices.cuda import nvml

ROWS = np.arange(64, dtype=np.float32).reshape(16, 4)


def batches(resident):
    return gp.Dataset.from_tensor_slices(ROWS).to_device("cuda", resident=resident).shuffle(16).batch(4).prefetch()


def test_copies_are_beside_compute_in_the_timeline(cuda, tmp_path):
    profile = batches(resident=False).profile(step=lambda batch: batch * 2)
    copy = f"copy to {cuda.name} from from_tensor_slices"
    assert profile[copy].elements == 16 and profile[copy].gpu_seconds > 0
    assert "on GPU ms" in str(profile)
    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    (gpu,) = (event["pid"] for event in events if event["args"].get("name") == cuda.name)
    tracks = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    where = {event["name"]: tracks[event["tid"]] for event in events if event["ph"] == "X" and event["pid"] == gpu}
    assert where[copy] == "copies of gpupipe-prefetch"
    assert where["your step"].startswith("compute of")


def test_a_resident_source_is_gathered_and_not_copied(cuda):
    profile = batches(resident=True).profile()
    assert [(stage.kind, stage.device) for stage in profile.stages if " from " in stage.name] == [("gather", cuda.name)]


def test_memory_and_utilisation_come_from_nvml(cuda, monkeypatch):
    readings = iter([{"memory_used_bytes": 3 << 20, "utilization_percent": 40}])
    monkeypatch.setattr(nvml, "sample", lambda device: next(readings, {"memory_used_bytes": 1 << 20}))
    assert f"{cuda.name}: peak memory 3 MiB, mean utilisation 40%" in str(batches(None).profile())


def test_unsupported_readings_are_left_out(cuda, monkeypatch):
    monkeypatch.setattr(nvml, "sample", lambda device: {})
    profile = batches(None).profile()
    assert profile.gpus[cuda.name].peak_memory_bytes is profile.gpus[cuda.name].mean_utilization is None
    assert "peak memory not reported" in str(profile)
