"""The double catches what it claims to, and offers nothing that real CuPy lacks."""

import inspect
import re

import numpy as np
import pytest

from gpupipe.devices.registry import get_device
from tests.cuda import nvrtc
from tests.cuda.double import Fault, cupy

MISTAKES = """
#include "common.cuh"
extern "C" __global__ void unchecked(uint8_t* out) { out[thread_index()] = 1; }
extern "C" __global__ void misaligned(uint8_t* out, int32_t at) { *(Bytes16*)(out + at) = Bytes16{1, 2}; }
"""


@pytest.mark.parametrize(
    ("name", "args", "fault"), [("unchecked", (), "outside"), ("misaligned", (np.int32(4),), "misal")]
)
def test_kernel_mistakes_are_faults(double, name, args, fault):
    get_device("cuda").launch(MISTAKES, name, 100, cupy.empty(100, np.uint8), *args)
    with pytest.raises(Fault, match=fault):
        double.check()


@pytest.mark.parametrize("args", [(), (0,), (np.float32(0),), (None,)])
def test_arguments_must_fit_their_parameters(double, args):
    with pytest.raises(AssertionError, match="argument"):
        get_device("cuda").launch(MISTAKES, "misaligned", 1, cupy.empty(100, np.uint8), *args)


def test_what_only_the_host_compiler_accepts_is_refused(double):
    if nvrtc.library() is None:
        pytest.skip("NVRTC is not installed")
    with pytest.raises(AssertionError, match="NVRTC refuses"):
        get_device("cuda").launch('#include <stdio.h>\nextern "C" __global__ void f() {}', "f", 1)


def test_work_is_late_and_unordered_reads_see_poison(double):
    written = cupy.zeros(4, np.uint8)
    with cupy.cuda.Stream(non_blocking=True):
        assert written.get().tolist() == [0xA5] * 4
    with pytest.raises(Fault, match="race"):
        double.check()


def test_ordinary_streams_are_ordered_with_the_default_one(double):
    written = cupy.zeros(4, np.uint8)
    with cupy.cuda.Stream():
        assert written.get().tolist() == [0] * 4


@pytest.mark.parametrize(
    "mistake",
    [lambda x: x + np.ones(3), np.asarray, lambda x: np.concatenate([x, np.ones(3)]), lambda x: np.ones(3) * x],
)
def test_numpy_operands_are_refused(double, mistake):
    with pytest.raises(TypeError):
        mistake(cupy.ones(3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x.T @ x).sum(axis=0) / x.max(),
        lambda x: np.stack([x[0], x[-1]]).astype("f4").reshape(-1)[::-1],
        lambda x: np.where(x > 4, x, -x)[x[:, 0] > 0],
        lambda x: x[[2, 0]].cumsum() + np.pad(x, 1).mean(),
        lambda x: x[1, 2] * np.linalg.norm(x),
    ],
)
def test_arrays_compute_what_numpy_does(cuda, function):
    values = np.arange(12.0).reshape(3, 4)
    np.testing.assert_allclose(function(cuda.xp.asarray(values)).get(), function(values), strict=True)


def parameters(function):
    """Cython keeps some signatures in docstrings alone."""
    try:
        names = list(inspect.signature(function).parameters)
    except ValueError:
        names = ["args"]
    if names[:1] == ["args"] and (written := re.match(r"\s*[\w.]+\((.*)\)", function.__doc__ or "")):
        names = [re.findall(r"\w+", part.split("=")[0])[-1] for part in written[1].split(",") if part.strip(" *")]
    return [name for name in names if name != "self"]


def public(owner):
    return [name for name in vars(owner) if not name.startswith("_")]


def test_names_and_signatures_are_real_cupys():
    real = pytest.importorskip("cupy")
    classes = [(getattr(cupy.cuda, name), getattr(real.cuda, name)) for name in public(cupy.cuda)]
    classes += [(cupy.ndarray, real.ndarray), (cupy.RawKernel, real.RawKernel)]
    functions = [(getattr(cupy, name), getattr(real, name)) for name in ("empty", "asnumpy", "take", "from_dlpack")]
    compared = 0
    for ours, theirs in classes + functions:
        members = [(getattr(ours, name), getattr(theirs, name)) for name in public(ours)]
        for mine, real_one in [(ours, theirs), *members]:
            if not callable(mine):
                continue
            names, real_names = parameters(mine), parameters(real_one)
            if "args" not in names[:1] + real_names[:1]:
                assert names == real_names[: len(names)], mine
                compared += 1
    assert compared > 25
