import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import gpupipe as gp
from gpupipe.core.arrays import device_of
from gpupipe.devices.registry import choose_device, get_device
from gpupipe.storage import forms
from gpupipe.storage.blocks import verified
from tests.support import assert_same

ARRAYS = {
    "odd": np.arange(3, dtype=np.uint8),
    "strided/big-endian": np.arange(24, dtype=">f8").reshape(4, 6).T[::2],
    "scalar": np.float32(1.5),
    "python": 7,
    "empty": np.zeros((0, 2), np.int16),
    "flags": np.array([True, False]),
}


def native(value):
    return np.asarray(value).astype(np.asarray(value).dtype.newbyteorder("="))


def test_the_file_is_plain_safetensors(tmp_path):
    gp.save_arrays(tmp_path / "a", ARRAYS)
    expected = {name: native(value) for name, value in ARRAYS.items()}
    assert_same(safetensors.numpy.load_file(tmp_path / "a"), expected)
    assert_same({name: gp.restore_array(tmp_path / "a", name) for name in ARRAYS}, expected)
    assert [path.name for path in tmp_path.iterdir()] == ["a"]


def test_reads_other_programs_files(tmp_path):
    safetensors.numpy.save_file({"w": np.eye(3)}, tmp_path / "a", {"format": "np"})
    assert_same(gp.restore_array(tmp_path / "a", "w", slices=1), np.eye(3)[1])


def test_types_that_safetensors_lacks(tmp_path):
    arrays = {"c": np.array([1j]), "t": np.array(["2020"], "M8[D]"), "b": np.ones(3, ml_dtypes.bfloat16)}
    gp.save_arrays(tmp_path / "a", {**arrays, "word": "é", "words": ["a", ""], "r": gp.Ragged([1, 2], [0, 0, 2])})
    assert_same({name: gp.restore_array(tmp_path / "a", name) for name in arrays}, arrays)
    assert gp.restore_array(tmp_path / "a", "word", str) == "é".encode()
    assert gp.restore_array(tmp_path / "a", "words", slices=np.s_[::-1]).tolist() == [b"", b"a"]
    assert gp.restore_array(tmp_path / "a", "r").to_list() == [[], [1, 2]]


def test_checks(tmp_path):
    gp.save_arrays(tmp_path / "a", {"w": np.zeros((2, 3), np.float32)})
    assert gp.restore_array(tmp_path / "a", "w", np.float32, (2, None)).flags.writeable
    for wrong in ({"dtype": np.float64}, {"shape": (3, 2)}, {"shape": ()}):
        with pytest.raises(gp.SpecError, match="'w'"):
            gp.restore_array(tmp_path / "a", "w", **wrong)
    with pytest.raises(KeyError, match="it has 'w'"):
        gp.restore_array(tmp_path / "a", "v")
    with pytest.raises(TypeError, match="slices"):
        gp.restore_array(tmp_path / "a", "w", slices=[(0, 1)])
    with pytest.raises(FileNotFoundError):
        gp.restore_array(tmp_path / "b", "w")


@pytest.mark.parametrize(
    ("index", "touched"),
    [(np.s_[2], 4), (np.s_[1:3, :5], 2), (np.s_[::-2, -1], 3), (np.s_[..., 0], 6), (np.s_[3, 7], 1), (np.s_[4:4], 0)],
)
def test_only_the_slice_is_read(tmp_path, monkeypatch, index, touched):
    array = np.arange(6 * verified.BLOCK_BYTES, dtype=np.int32).reshape(6, -1)
    gp.save_arrays(tmp_path / "a", {"w": array})
    hashed, checksum = [], verified.checksum
    monkeypatch.setattr(verified, "checksum", lambda data: hashed.append(len(data)) or checksum(data))
    assert_same(gp.restore_array(tmp_path / "a", "w", shape=array.shape, slices=index), array[index])
    assert len(hashed) == touched


def test_from_and_to_a_device_in_pieces(tmp_path, monkeypatch, device):
    monkeypatch.setattr(forms, "_PIECE_BYTES", 64)
    array = np.arange(120, dtype=np.float32).reshape(3, 4, 10)
    gp.save_arrays(tmp_path / "a", {"w": get_device(choose_device(device)).asarray(array)[:, ::2]})
    restored = gp.restore_array(tmp_path / "a", "w", slices=np.s_[::-1], device=device)
    assert device_of(restored).startswith(device)
    assert_same(restored, array[::-1, ::2])
