import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(folder, *arguments):
    settings = {"PYTHONPATH": str(ROOT), "JAX_PLATFORMS": "cpu"}
    finished = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=os.environ | settings, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def test_torchrun_resumes_after_a_kill_with_the_same_weights(tmp_path):
    pytest.importorskip("torch")
    straight, killed, resumed, verdict = run(tmp_path, ROOT / "examples/torchrun_resume.py").splitlines()
    assert re.fullmatch(r"steps 0 to 48: (19\d|20\d) of 201 correct", straight)
    assert (killed, resumed) == ("killed at step 23", straight.replace("steps 0", "steps 20"))
    assert verdict == "the weights are identical"


def test_the_jax_loop_learns(tmp_path):
    pytest.importorskip("jax")
    assert float(run(tmp_path, ROOT / "examples/jax_loop.py").split()[-1]) > 0.92


def test_a_users_own_tests_pass(tmp_path):
    assert "6 passed" in run(tmp_path, "-m", "pytest", "-pno:cacheprovider", ROOT / "examples/test_my_pipeline.py")
