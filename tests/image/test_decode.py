"""`decode`, against Pillow."""

import struct
import sys
import tracemalloc
import types
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps

import gpupipe as gp
from gpupipe import image
from gpupipe.image import formats
from tests.image.files import encode, opened, picture, pixels_of
from tests.image.reference import arrays, mapped, run
from tests.support import assert_resumes, assert_same, listed, outcomes

PICTURE = picture()
JPEG = encode(PICTURE)
# nvJPEG, where a real GPU has it, rounds differently.
EXACT = image.decode(on_gpu=False)


def translucent(mode):
    result = PICTURE.convert(mode)
    result.putalpha(100)
    return result


def with_unknown_jfif_version(data):
    return data[:11] + b"\x07" + data[12:]


def with_stray_header_bytes(data):
    return data.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1)


KINDS = {
    "baseline": JPEG,
    "no subsampling": encode(PICTURE, subsampling=0),
    "progressive": encode(PICTURE, progressive=True),
    "restart markers": encode(PICTURE, restart_marker_rows=1),
    "grey": encode(PICTURE.convert("L")),
    "CMYK": encode(PICTURE.convert("CMYK")),
    "RGB JPEG": encode(PICTURE, keep_rgb=True),
    "trailing bytes": JPEG + b"a motion photo's video",
    "unknown JFIF version": with_unknown_jfif_version(JPEG),
    "stray header bytes": with_stray_header_bytes(JPEG),
    "zeros before the end": JPEG[:-2] + bytes(40) + JPEG[-2:],
    "zeroed scan parameters": JPEG.replace(b"\x03\x11\0\x3f\0", b"\x03\x11\0\0\0"),
    "rare subsampling": encode(picture(64, 64)).replace(b"\x03\x01\x22\0", b"\x03\x01\x14\0"),
    "one pixel": encode(PICTURE.resize((1, 1))),
    "PNG": encode(PICTURE, "PNG"),
    "alpha": encode(translucent("RGBA"), "PNG"),
    "grey alpha": encode(translucent("LA"), "PNG"),
    "palette": encode(PICTURE.convert("P"), "PNG"),
    "palette alpha": encode(PICTURE.convert("P"), "PNG", transparency=bytes(range(200))),
    "one bit": encode(PICTURE.convert("1"), "PNG"),
    **{name: encode(PICTURE, name) for name in ("WEBP", "BMP", "GIF", "TIFF", "PPM")},
}


@pytest.mark.filterwarnings("error")
def test_every_kind_of_file_decodes_as_in_pillow(device):
    files = list(KINDS.values())
    for name, data, found in zip(KINDS, files, run(files, EXACT, device=device), strict=True):
        np.testing.assert_array_equal(found, pixels_of(data), name, strict=True)
        found[...] = 0


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled_not_clipped(format):
    grey = np.asarray(PICTURE.convert("L"))
    found = image.decode()(encode(Image.fromarray(grey.astype(np.uint16) * 257), format))
    assert_same(found, np.stack([grey] * 3, axis=-1))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_exif_orientation_is_applied(device, format):
    files = [encode(PICTURE, format, orientation) for orientation in range(10)]
    upright = [np.asarray(ImageOps.exif_transpose(opened(data))) for data in files]
    assert listed(run(files, EXACT, device=device)) == listed(upright)
    crop = image.center_crop((21, 30))
    assert listed(run(files, EXACT, crop, device=device)) == listed(map(crop, upright))
    as_stored = image.decode(apply_exif_orientation=False)
    if format != "TIFF":
        assert listed(map(as_stored, files)) == listed([pixels_of(encode(PICTURE, format))] * 10)


def steps():
    return image.random_resized_crop(24, seed=0), image.random_flip(seed=0), image.normalize(128, 64)


def test_joined_steps_give_what_separate_ones_give(device):
    files = gp.Dataset.from_list([*KINDS.values(), encode(picture(70, 33))])
    joined = mapped(files.to_device(device), EXACT, *steps())
    assert "decode + random_resized_crop + random_flip + normalize" in joined.explain()
    expected = np.stack(arrays(mapped(files.map(EXACT).take(100), *steps())))
    assert_same(np.stack(arrays(joined)), expected)
    assert_same(np.concatenate(arrays(mapped(files.batch(5).to_device(device), EXACT, *steps()))), expected)
    assert joined.element_spec == gp.TensorSpec((24, 24, 3), np.float32)
    two_passes = image.random_flip(seed=0), image.resize(20)
    separate = mapped(files.map(EXACT).take(100), *two_passes)
    assert listed(mapped(files.to_device(device), EXACT, *two_passes)) == listed(separate)


def test_a_batch_of_files_needs_one_size(device):
    files = gp.Dataset.from_list([JPEG, JPEG, JPEG, KINDS["one pixel"]]).batch(2).to_device(device)
    iterator = iter(files.map(EXACT))
    assert_same(next(iterator), np.stack([pixels_of(JPEG)] * 2))
    with pytest.raises(gp.SpecError, match="resize"):
        next(iterator)


@pytest.mark.parametrize(
    ("size", "orientation", "reduction"), [((803, 1101), 1, 8), ((400, 604), 6, 4), ((190, 250), 3, 2)]
)
def test_large_jpegs_are_decoded_smaller_and_stay_close_to_pillow(device, monkeypatch, size, orientation, reduction):
    data, used, read = encode(picture(*size), orientation=orientation, quality=90), [], formats.read_pixels
    monkeypatch.setattr(formats, "read_pixels", lambda *arguments: used.append(arguments[2]) or read(*arguments))
    crop = image.center_crop(min(size) - 11)
    (found,) = run([data], EXACT, crop, image.resize(24), device=device)
    assert used == [reduction]
    whole = Image.fromarray(crop(np.asarray(ImageOps.exif_transpose(opened(data)))))
    difference = np.abs(found.astype(int) - whole.resize((24, 24), Image.Resampling.BILINEAR))
    assert difference.mean() < 1 and difference.max() <= 8


def overwritten(data):
    """Damage near the end, far from the crop."""
    return data[:-60] + b"\xff\xd3" + data[-58:]


def with_flipped_bit(data):
    return data[:-30] + bytes([data[-30] ^ 1]) + data[-29:]


DAMAGED = {
    "empty": b"",
    "text": b"<html>not found</html>",
    "header only": JPEG[:30],
    "no end": JPEG[:-2],
    "cut and ended": JPEG[:-200] + b"\xff\xd9",
    **{f"half {name}": KINDS[name][: len(KINDS[name]) * 3 // 4] for name in KINDS if name != "trailing bytes"},
    **{
        f"overwritten {name}": overwritten(KINDS[name])
        for name in ("baseline", "progressive", "CMYK", "unknown JFIF version", "stray header bytes")
    },
    "bytes left over": JPEG[:-2] + b"left over" * 4 + JPEG[-2:],
    "PNG checksum": with_flipped_bit(KINDS["PNG"]),
}


def test_damage_is_an_error_whatever_the_crop(device):
    files = [data for damaged in DAMAGED.values() for data in (JPEG, damaged)]
    found = outcomes(mapped(gp.Dataset.from_list(files).to_device(device), EXACT, image.center_crop(1)))
    assert dict(zip(DAMAGED, found[1::2], strict=True)) == dict.fromkeys(DAMAGED, "DataLossError")
    assert found[::2] == [image.center_crop(1)(pixels_of(JPEG)).tolist()] * len(DAMAGED)


@pytest.mark.parametrize("name", ["half baseline", "half CMYK", "half PNG", "half stray header bytes"])
def test_pillows_global_setting_hides_no_truncation(monkeypatch, name):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    with pytest.raises(gp.DataLossError):
        image.decode()(DAMAGED[name])


def claiming(side):
    """A JPEG and a PNG whose headers say that they are this large."""
    start = JPEG.index(b"\xff\xc0") + 5
    png, header = KINDS["PNG"], b"IHDR" + struct.pack(">II", side, side) + KINDS["PNG"][24:29]
    return (
        JPEG[:start] + struct.pack(">HH", side, side) + JPEG[start + 4 :],
        png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:],
    )


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_the_pixel_limit_is_checked_before_allocating():
    tracemalloc.start()
    try:
        for data in (*claiming(12_000), *claiming(60_000)):
            with pytest.raises(gp.DataLossError, match="limit"):
                image.decode()(data)
        assert tracemalloc.get_traced_memory()[1] < 5 << 20
    finally:
        tracemalloc.stop()
    assert image.decode(max_pixels=48 * 64)(JPEG).shape == (48, 64, 3)
    with pytest.raises(gp.DataLossError, match="max_pixels"):
        image.decode(max_pixels=48 * 64 - 1)(JPEG)


def test_decode_refuses_pixels():
    with pytest.raises(gp.SpecError, match="read_file"):
        image.decode()(np.zeros((4, 4, 3), np.uint8))
    assert outcomes(gp.Dataset.from_list([JPEG]).window(1).map(image.decode())) == ["SpecError"]


def test_mutated_files_give_an_image_or_a_named_error(recwarn):
    random, files = np.random.default_rng(0), []
    for data in list(KINDS.values()) * 12:
        changed = bytearray(data)
        changed[random.integers(min(len(data), random.choice([40, 250, 700, len(data)])))] = random.integers(256)
        files.append(bytes(changed))
    found = outcomes(mapped(gp.Dataset.from_list(files), image.decode(max_pixels=10**6), image.resize((2, 2))))
    assert len(found) == len(files)
    assert {each if isinstance(each, str) else np.shape(each) for each in found} == {"DataLossError", (2, 2, 3)}


def test_resumes_around_damaged_files(device):
    files = [JPEG, DAMAGED["no end"], KINDS["PNG"], b"", KINDS["grey"], JPEG, KINDS["CMYK"]]
    crop = image.random_resized_crop(2)
    seen = assert_resumes(lambda: mapped(gp.Dataset.from_list(files).to_device(device), EXACT, crop).batch(2))
    assert seen.count("DataLossError") == 2


@pytest.fixture
def codec(double, monkeypatch):
    """A double of nvImageCodec that inverts what it decodes, and gives up on progressive files."""
    cupy, batches = sys.modules["cupy"], []

    class Decoder:
        def __init__(self, device_id=-1, max_num_cpu_threads=0, backends=None, options=""):
            assert device_id == 0

        def decode(self, srcs, *, images=None, params=None, cuda_stream=0):
            assert cuda_stream == cupy.cuda.get_current_stream().ptr and not params.apply_exif_orientation
            batches.append(srcs)
            return [None if "progressive" in opened(data).info else cupy.asarray(~pixels_of(data)) for data in srcs]

    module = types.SimpleNamespace(
        Decoder=Decoder,
        DecodeParams=types.SimpleNamespace,
        CodeStream=bytes,
        Backend=str,
        BackendKind=types.SimpleNamespace(HW_GPU_ONLY=4, GPU_ONLY=2, HYBRID_CPU_GPU=3),
        ColorSpec=types.SimpleNamespace(SRGB=1),
    )
    monkeypatch.setattr(cupy, "from_dlpack", lambda image: image)
    monkeypatch.setitem(sys.modules, "nvidia", types.SimpleNamespace(nvimgcodec=module))
    return batches


def test_nvimagecodec_gets_whole_upright_jpegs_and_the_host_the_rest(codec):
    large, turned = encode(picture(200, 300)), encode(PICTURE, orientation=6)
    files = [KINDS["PNG"], JPEG, KINDS["CMYK"], turned, KINDS["progressive"], large, KINDS["grey"]]
    shrink = image.resize((12, 10))
    dataset = mapped(gp.Dataset.from_list(files).batch(7).to_device("cuda"), image.decode(), shrink).prefetch(1)
    (found,) = arrays(dataset)
    assert codec == [[JPEG, KINDS["progressive"], large, KINDS["grey"]]]
    for index, data in enumerate(files):
        pixels = image.decode()(data)
        assert_same(found[index], shrink(~pixels if index in (1, 5, 6) else pixels))
    cut = gp.Dataset.from_list([DAMAGED["half baseline"]]).to_device("cuda").map(image.decode())
    assert outcomes(cut) == ["DataLossError"]
    run([JPEG], EXACT, device="cuda")
    assert len(codec) == 1
