import gzip
import os
import random

import pytest

from compare.errors import InputError
from compare.files.text import open_text, read_text

TEXT = "kernel,Größe\ngemm,12 µs\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_every_way_of_saving_gives_the_same_text(tmp_path, encoding, newline):
    path = tmp_path / "log.txt"
    path.write_bytes(TEXT.replace("\n", newline).encode(encoding))
    assert read_text(path) == TEXT


def test_chinese_code_page(tmp_path):
    text = "性能测试\ngemm: 1.5ms\uff0c20%\n"
    (tmp_path / "log.txt").write_bytes(text.encode("gbk"))
    assert read_text(tmp_path / "log.txt") == text


def test_a_legacy_character_far_into_a_stream(tmp_path):
    (tmp_path / "log.txt").write_bytes(b"plain\n" * 50_000 + b"12 \xb5s\n")
    with open_text(tmp_path / "log.txt") as file:
        assert list(file)[-1] == "12 µs\n"


def test_gzip_is_unpacked_and_a_cut_one_is_named(tmp_path):
    packed = gzip.compress(TEXT.encode("utf-16"))
    (tmp_path / "log.gz").write_bytes(packed)
    assert read_text(tmp_path / "log.gz") == TEXT
    (tmp_path / "log.gz").write_bytes(packed[:-12])
    with pytest.raises(InputError, match="damaged gzip"):
        read_text(tmp_path / "log.gz")


def test_a_pipe():
    reading, writing = os.pipe()
    os.write(writing, TEXT.encode())
    os.close(writing)
    assert read_text(f"/dev/fd/{reading}") == TEXT
    os.close(reading)


@pytest.mark.parametrize(
    ("content", "message"),
    [(random.Random(0).randbytes(4096), "binary"), (bytes(100), "binary"), (b"PK\x03\x04abc", "as CSV")],
    ids=["random", "zeros", "xlsx"],
)
def test_binary_files_are_refused(tmp_path, content, message):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_text(tmp_path / "file")


def test_missing_file_and_folder(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_text(tmp_path / "absent")
    with pytest.raises(InputError, match="is a folder"):
        read_text(tmp_path)
