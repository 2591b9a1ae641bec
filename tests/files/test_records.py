import bz2
import gzip
import lzma
import os
import zlib

import numpy as np
import pytest

import gpupipe as gp
from gpupipe.sources.records import formats, streams
from tests.files.wire import framed, header
from tests.support import assert_resumes, listed, outcomes

COMPRESS = {None: bytes, "GZIP": gzip.compress, "ZLIB": zlib.compress}
RECORDS = [np.random.default_rng(size).bytes(size) for size in (5, 0, 1, 7, 8, 9, 300, 16, 3)]


@pytest.fixture
def write(tmp_path):
    def write(data, name="file"):
        (tmp_path / name).write_bytes(data)
        return str(tmp_path / name)

    return write


@pytest.fixture(params=[1, 13, None])
def block(request, monkeypatch):
    """A `buffer_size`. Small ones put a block's edge at every kind of place."""
    if request.param:
        monkeypatch.setattr("gpupipe.sources.records.file.HEAD_BYTES", 16)
    return request.param


@pytest.mark.parametrize("compression", COMPRESS)
def test_tfrecords_resume_anywhere(write, compression, block):
    parts = [RECORDS, [], RECORDS[:2]]
    paths = [write(COMPRESS[compression](framed(part)), str(index)) for index, part in enumerate(parts)]
    paths.append(write(b"", "empty"))
    assert assert_resumes(lambda: gp.TFRecordDataset(paths, compression, block)) == RECORDS + RECORDS[:2]


def test_every_form_of_filenames(write, tmp_path):
    path = write(b"a\nb\n")
    forms = [path, os.fsencode(path), tmp_path / "file", [path], (path,), np.array([[path]]), np.array(path)]
    for names in [*forms, f"file://{path}", gp.Dataset.list_files(path)]:
        assert listed(gp.TextLineDataset(names)) == [b"a", b"b"]
    assert listed(gp.TextLineDataset([])) == []
    assert gp.TextLineDataset(path).element_spec == gp.TensorSpec((), bytes)
    assert outcomes(gp.TextLineDataset(gp.Dataset.range(1))) == ["SpecError"]
    with pytest.raises(TypeError, match="path"):
        gp.TextLineDataset(3)
    with pytest.raises(ValueError, match="compression_type"):
        gp.TextLineDataset(path, "BZIP2")


@pytest.mark.parametrize("reader", [gp.TextLineDataset, gp.TFRecordDataset])
@pytest.mark.parametrize(
    ("pack", "named"),
    [
        (zlib.compress, "'ZLIB'"),
        (bz2.compress, "bzip2"),
        (lzma.compress, "XZ"),
        (lambda data: pytest.importorskip("zstandard").compress(data), "Zstandard"),
        (lambda data: b"PK\3\4" + data, "ZIP archive"),
    ],
)
def test_a_packed_file_is_named_and_not_read_as_records(write, reader, pack, named):
    with pytest.raises(gp.DataLossError, match=named):
        listed(reader(write(pack(b"one line\nand another\n"))))


def test_a_corrupt_record_is_one_error(write, block):
    data = bytearray(framed([b"one", b"two", b"three"]))
    data[19 + 13] ^= 1
    path = write(data)
    assert assert_resumes(lambda: gp.TFRecordDataset(path, None, block)) == [b"one", "DataLossError", b"three"]
    with pytest.raises(gp.DataLossError, match=f"{path}, record 1 at byte 19: .*checksum"):
        listed(gp.TFRecordDataset(path))


def test_a_corrupt_length_ends_only_its_file(write, block):
    data = bytearray(framed([b"one", b"two", b"three"]))
    data[19] ^= 1
    paths = [write(data), write(framed([b"next"]), "next")]
    assert assert_resumes(lambda: gp.TFRecordDataset(paths, None, block)) == [b"one", "DataLossError", b"next"]


@pytest.mark.parametrize("compression", COMPRESS)
def test_truncation_at_any_byte_is_an_error(write, compression):
    records = [b"one", b"two"]
    data = COMPRESS[compression](framed(records))
    for size in set(range(1, len(data))) - ({19} if compression is None else set()):
        *good, last = outcomes(gp.TFRecordDataset(write(data[:size]), compression))
        assert last == "DataLossError" and good == records[: len(good)]


@pytest.mark.parametrize("length", [formats.MAX_RECORD_BYTES + 1, 2**63, 2**64 - 1])
def test_a_huge_length_is_refused(write, length):
    with pytest.raises(gp.DataLossError, match=f"claims {length} bytes"):
        listed(gp.TFRecordDataset(write(header(length))))


def test_a_claimed_length_allocates_nothing(write, monkeypatch):
    sizes, empty = [], formats.CPU.empty
    monkeypatch.setattr(formats.CPU, "empty", lambda shape, dtype: sizes.append(shape[0]) or empty(shape, dtype))
    assert outcomes(gp.TFRecordDataset(write(header(formats.MAX_RECORD_BYTES) + bytes(100_000)))) == ["DataLossError"]
    assert max(sizes) < 2 << 20


def test_the_wrong_compression_is_named(write):
    for reader in (gp.TFRecordDataset, gp.TextLineDataset):
        with pytest.raises(gp.DataLossError, match="compression_type='GZIP'"):
            listed(reader(write(gzip.compress(framed(RECORDS)))))
        with pytest.raises(gp.DataLossError, match="not valid GZIP"):
            listed(reader(write(framed(RECORDS)), "GZIP"))


@pytest.mark.parametrize("library", ["zlib", "isal.isal_zlib"])
def test_long_gzip_streams_with_several_members(write, monkeypatch, library):
    module = pytest.importorskip(library)
    monkeypatch.setattr(streams, "_zlib", lambda: module)
    lines = [b"%d" % number for number in np.random.default_rng(0).integers(0, 10**9, 40_000)] + [b"x" * 900_000]
    member = gzip.compress(b"\n".join(lines) + b"\n", 1)
    dataset = gp.TextLineDataset(write(member + member + bytes(10)), "gzip")
    iterator = iter(dataset)
    assert [next(iterator) for _ in range(50_000)] == (lines * 2)[:50_000]
    resumed = iter(dataset)
    resumed.load_state_dict(iterator.state_dict())
    assert list(resumed) == (lines * 2)[50_000:]
    assert outcomes(gp.TextLineDataset(write(member[:-5] + b"wrong"), "GZIP"), 10**6)[-1] == "DataLossError"


@pytest.mark.parametrize("bom", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("last_newline", [True, False])
def test_lines_as_people_save_them(write, bom, newline, last_newline, block):
    lines = ["café".encode(), b"", b" a\0 ", b"a longer line than one block", b"end"]
    path = write(bom + newline.join(lines) + newline * last_newline)
    assert assert_resumes(lambda: gp.TextLineDataset(path, buffer_size=block)) == lines


@pytest.mark.parametrize(
    ("data", "lines"),
    [
        (b"", []),
        (b"\xef\xbb\xbf", []),
        (b"\n", [b""]),
        (b"a\r", [b"a"]),
        (b"a\rb\nc\r\r\nd\r\n", [b"a\rb", b"c", b"d"]),
        (b"\n" * 70_000, [b""] * 70_000),
    ],
    ids=range(6),
)
def test_odd_text_files(write, data, lines):
    assert list(gp.TextLineDataset(write(data))) == lines


def test_utf16_is_refused(write):
    with pytest.raises(gp.DataLossError, match="UTF-8"):
        listed(gp.TextLineDataset(write("a\nb".encode("utf-16"))))


def test_a_line_past_the_limit(write, monkeypatch, block):
    monkeypatch.setattr(formats, "MAX_LINE_BYTES", 20)
    paths = [write(b"a" * 20 + b"\n" + b"b" * 21 + b"\nc\n"), write(b"next", "next")]
    assert outcomes(gp.TextLineDataset(paths, buffer_size=block)) == [b"a" * 20, "DataLossError", b"next"]
    with pytest.raises(gp.DataLossError, match="line 2 at byte 21"):
        listed(gp.TextLineDataset(paths))


@pytest.mark.parametrize("compression", COMPRESS)
def test_fixed_length_records(write, compression, block):
    records = [b"%03d" % number for number in range(12)]
    paths = [write(COMPRESS[compression](b"HEAD" + b"".join(records) + b"FOOTERS")), write(b"", "empty")]
    assert assert_resumes(lambda: gp.FixedLengthRecordDataset(paths, 3, 4, 7, block, compression)) == records
    assert outcomes(gp.FixedLengthRecordDataset(paths, 5, 4, 7, block, compression))[-1] == "DataLossError"
    assert outcomes(gp.FixedLengthRecordDataset(paths, 1, 40, 40, block, compression)) == ["DataLossError"]


def test_fixed_lengths_are_checked():
    for lengths in [(0,), (1, -1), (2**31,)]:
        with pytest.raises(ValueError, match="_bytes"):
            gp.FixedLengthRecordDataset("file", *lengths)


@pytest.fixture
def uneven(write):
    counts = [1, 4, 0, 2, 3, 1]
    return [write(b"".join(b"%d%d\n" % (i, j) for j in range(n)), str(i)) for i, n in enumerate(counts)]


def test_parallel_reads_take_turns(uneven, block):
    found = assert_resumes(lambda: gp.TextLineDataset(uneven, buffer_size=block, num_parallel_reads=3))
    assert b" ".join(found) == b"00 10 11 30 40 12 31 41 13 42 50"


def test_a_missing_file_is_one_error(uneven):
    paths = [uneven[3], uneven[0] + ".absent", uneven[0]]
    assert assert_resumes(lambda: gp.TextLineDataset(paths)) == [b"30", b"31", "FileNotFoundError", b"00"]
    found = assert_resumes(lambda: gp.TextLineDataset(paths, num_parallel_reads=2))
    assert found == [b"30", "FileNotFoundError", b"31", b"00"]


def test_shuffled_names_then_shuffle_and_batch(uneven):
    def build():
        return gp.TextLineDataset(gp.Dataset.list_files(uneven), num_parallel_reads=2).shuffle(3).batch(2)

    assert sorted(line for batch in assert_resumes(build) for line in batch) == listed(gp.TextLineDataset(uneven))


@pytest.mark.parametrize(("changed", "as_dataset"), [(1, False), (1, True), (4, False)])
def test_a_file_that_changed_size_is_noticed(uneven, changed, as_dataset):
    def build():
        return iter(gp.TextLineDataset(gp.Dataset.from_tensor_slices(uneven) if as_dataset else uneven))

    iterator = build()
    outcomes(iterator, 3)
    state = iterator.state_dict()
    with open(uneven[changed], "ab") as file:
        file.write(b"more\n")
    with pytest.raises(gp.CheckpointError, match="bytes"):
        build().load_state_dict(state)


def test_a_state_follows_its_files_to_another_folder(tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "lines").write_bytes(b"a\nb\nc\n")
    iterator = iter(gp.TextLineDataset(tmp_path / "old" / "lines"))
    next(iterator)
    state = iterator.state_dict()
    (tmp_path / "old").rename(tmp_path / "new")
    resumed = iter(gp.TextLineDataset(tmp_path / "new" / "lines"))
    resumed.load_state_dict(state)
    assert list(resumed) == [b"b", b"c"]


@pytest.mark.parametrize("compression", [None, "GZIP"])
def test_from_s3(s3, compression):
    pytest.importorskip("fsspec").filesystem("s3").pipe(f"{s3}/data", COMPRESS[compression](framed(RECORDS[:3])))
    assert assert_resumes(lambda: gp.TFRecordDataset(f"{s3}/data", compression)) == RECORDS[:3]
    assert outcomes(gp.TFRecordDataset(f"{s3}/absent")) == ["FileNotFoundError"]
