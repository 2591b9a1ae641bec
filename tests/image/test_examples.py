"""The image examples run as they are."""

import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_train_digits_reaches_95_percent(capsys):
    pytest.importorskip("sklearn")
    runpy.run_path(str(EXAMPLES / "train_digits.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "device: " in printed and "images/s" in printed
    assert float(re.search(r"accuracy: ([\d.]+)%", printed)[1]) >= 95


def test_train_digits_learns_on_cuda(cuda, monkeypatch, capsys):
    pytest.importorskip("sklearn")
    monkeypatch.setenv("GPUPIPE_DEVICE", "cuda")
    assert runpy.run_path(str(EXAMPLES / "train_digits.py"))["main"](epochs=1) > 0.7
    assert "device: cuda:0" in capsys.readouterr().out


def test_image_folder(device, monkeypatch, capsys):
    pytest.importorskip("skimage")
    monkeypatch.setenv("GPUPIPE_DEVICE", device)
    monkeypatch.setattr(sys, "argv", ["image_folder.py"])
    runpy.run_path(str(EXAMPLES / "image_folder.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "(8, 3, 224, 224) float32" in printed and "one pass: 9 images" in printed
