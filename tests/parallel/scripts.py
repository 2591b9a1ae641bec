"""Running a program as a user would, and watching what it leaves behind."""

import os
import subprocess
import sys
import time
from pathlib import Path

import gpupipe as gp


def run_script(source, code=0):
    """Its standard output. It must end with `code` and report nothing."""
    environment = os.environ | {"PYTHONPATH": str(Path(gp.__file__).parent.parent)}
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", source]
    finished = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert (finished.returncode, finished.stderr) == (code, "")
    return finished.stdout


def alive(process):
    try:
        os.kill(process, 0)
        # An orphan stays a zombie in a container whose first process reaps none.
        return not (os.path.isdir("/proc") and Path(f"/proc/{process}/stat").read_text().rsplit(") ")[-1][0] == "Z")
    except (ProcessLookupError, FileNotFoundError):
        return False


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)
