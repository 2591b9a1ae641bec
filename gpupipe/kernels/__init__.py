"""The CUDA C++ sources. A wheel has them in this folder; a checkout has them in `kernels/` at the top."""

from pathlib import Path

_HERE = Path(__file__).parent
DIRECTORY = _HERE if any(_HERE.glob("*.cu")) else _HERE.parents[1] / "kernels"


def source(file_name: str) -> str:
    return (DIRECTORY / file_name).read_text(encoding="utf-8")
