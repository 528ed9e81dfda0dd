import bz2
import gzip
import io
import lzma
import random
import zipfile

import pytest

from ml_engine.errors import InputError
from ml_engine.formats import packing, read_log
from ml_engine.formats.packing import unpack
from ml_engine.simulation.log_files import save
from tests.packed import gzipped, tarred, zipped
from tests.simulated import a_plan, log_of

FILES = {"a.bin": b"first" * 200, "sub/b.trf": b"second" * 200, "empty.txt": b""}


def members(name, data):
    return {member.name: member.problem or member.data for member in unpack(name, data)}


@pytest.mark.parametrize(("suffix", "module"), [(".gz", gzip), (".GZ", gzip), (".bz2", bz2), (".xz", lzma)])
def test_a_compressed_file_gives_its_content_and_a_cut_one_is_refused(suffix, module):
    data = module.compress(FILES["a.bin"])
    assert members(f"x/a.bin{suffix}", data) == {"x/a.bin": FILES["a.bin"]}
    with pytest.raises(InputError, match="damaged or incomplete"):
        members(f"a.bin{suffix}", data[:-5])


@pytest.mark.parametrize(
    ("name", "data", "inside"),
    [
        ("x.zip", zipped(FILES), "x.zip"),
        ("x.tgz", gzip.compress(tarred(FILES)), "x.tar"),
        ("x.tar.gz", gzip.compress(tarred(gzipped(FILES))), "x.tar"),
        ("x.zip", zipped({"y.zip": zipped(FILES)}), "x.zip/y.zip"),
    ],
    ids=["zip", "tgz", "tar.gz of gz", "zip of zip"],
)
def test_an_archive_gives_every_file(name, data, inside):
    assert members(name, data) == {f"{inside}/{name}": content for name, content in FILES.items()}


def test_a_bad_member_is_named_and_costs_no_other():
    deep = zipped({"2.zip": zipped({"3.zip": zipped(FILES)})})
    found = members(
        "x.zip", zipped({"cut.bin.gz": b"\x1f\x8b", "1.zip": deep, "y.7z": b"7z", "ok.bin": b"1"})
    )
    assert found == {
        "x.zip/cut.bin.gz": packing.DAMAGED,
        "x.zip/1.zip/2.zip/3.zip": "it is packed more than 3 layers deep",
        "x.zip/y.7z": ".7z files cannot be unpacked; use zip or gzip",
        "x.zip/ok.bin": b"1",
    }
    assert "other than deflate" in members("x.zip", zipped(FILES, zipfile.ZIP_BZIP2))["x.zip/a.bin"]


def test_names_can_be_stored():
    assert list(members("x.tar", tarred({"./M\udcfcller\\a.bin": b"", "n" * 9000 + ".bin": b""}))) == [
        "x.tar/M\\udcfcller/a.bin",
        "x.tar/" + "n" * 296 + ".bin",
    ]


def test_limits_hold_across_nested_archives(monkeypatch):
    monkeypatch.setattr(packing, "MAX_MEMBER_BYTES", 2**20)
    with pytest.raises(InputError, match="unpacks to more than 1 MB"):
        members("a.bin.gz", gzip.compress(bytes(2**20 + 1)))
    nested = zipped({f"{number}.zip": zipped(FILES) for number in range(10)})
    assert len(members("x.zip", nested)) == 30
    for limit, value in (("MAX_MEMBERS", 39), ("MAX_TOTAL_BYTES", 20_000)):
        with monkeypatch.context() as patch, pytest.raises(InputError, match="split it up"):
            patch.setattr(packing, limit, value)
            members("x.zip", nested)


@pytest.mark.parametrize(
    ("name", "data"), [("x.zip", zipped(FILES)), ("x.tar", tarred(FILES))], ids=["zip", "tar"]
)
def test_an_archive_that_was_cut_anywhere_never_passes_for_a_smaller_one(name, data):
    whole, used = members(name, data), len(data.rstrip(b"\0"))
    for end in {*random.Random(1).sample(range(used), 100), *range(0, used, 512)}:
        try:
            assert members(name, data[:end]) == whole
        except InputError:
            continue


def test_damage_is_always_an_input_error():
    draw, outcomes = random.Random(2), set()
    for _ in range(300):
        name, data = draw.choice([("x.zip", zipped(gzipped(FILES))), ("x.tgz", gzip.compress(tarred(FILES)))])
        damaged = bytearray(data)
        damaged[draw.randrange(len(data))] ^= draw.randrange(1, 256)
        try:
            outcomes.add(len(list(unpack(name, bytes(damaged)))))
        except InputError:
            outcomes.add("refused")
    assert outcomes == {3, "refused"}


def test_a_compressed_log_is_read_from_disk_with_its_partner(tmp_path):
    files = log_of(a_plan(), dynalog=True)
    plain, packed = save(tmp_path / "plain", files)[0], save(tmp_path / "packed", gzipped(files))[0]
    assert read_log(packed).fields[0].delivered.total_mu == read_log(plain).fields[0].delivered.total_mu > 0


def test_a_zip_is_read_from_a_stream_one_member_at_a_time(monkeypatch):
    monkeypatch.setattr(packing, "_CHUNK_BYTES", 64)
    readers = dict(packing.zip_members(io.BytesIO(data := zipped(FILES)), 1000))
    assert list(readers) == list(FILES) and readers["a.bin"]() == FILES["a.bin"]
    with pytest.raises(InputError, match="unpacks to more than"):
        readers["sub/b.trf"]()
    # A comment's length that swallows the rest of the directory
    at = data.index(b"PK\x01\x02") + 32
    short = io.BytesIO(data[:at] + b"\xff" + data[at + 1 :])
    assert len(zipfile.ZipFile(short).namelist()) == 1
    with pytest.raises(InputError, match="damaged"):
        packing.zip_members(short, 1000)
