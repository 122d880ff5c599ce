import gzip
import os
import random

import pytest

from compare.errors import InputError
from compare.files.table import read_table
from compare.files.text import read_text
from compare.history.importers.saved_files import read_history_file
from compare.logs.recognise import read_runs

TEXT = "kernel,Größe\ngemm,12 µs\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_every_way_of_saving_gives_the_same_text(tmp_path, encoding, newline):
    path = tmp_path / "log.txt"
    path.write_bytes(TEXT.replace("\n", newline).encode(encoding))
    assert read_text(path) == TEXT


LOG = "Reading: bert.onnx\nSummary:\ngpu::gemm: 1.5ms, 100%\nRate: 500/sec\nTotal time: 2ms\n"
NAMES = {
    "cp1251": "тест",
    "cp949": "모델",
    "cp932": "モデル",
    "gbk": "模型",
    "big5": "矩陣",
    "cp1252": "Größe",
}


@pytest.mark.parametrize("code_page", NAMES)
@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("date,series,time_ms\n2026-01-01,bert,1\n", lambda path: next(read_history_file(path)).series.case),
        (LOG, lambda path: next(read_runs(path)).problem["model"]),
        (
            LOG.replace("bert", "a").replace("gpu::gemm", "bert"),
            lambda path: next(read_runs(path)).kernels[0].name,
        ),
        (
            "migraphx-driver perf --x bert\n" + LOG.replace("bert", "a"),
            lambda path: next(read_runs(path)).identity[9:],
        ),
        ('[{"name": "bert", "averageMs": 1}]', lambda path: next(read_runs(path)).kernels[0].name),
        ("bert", read_text),
    ],
    ids=["series", "model", "kernel", "command", "profile", "settings"],
)
def test_a_name_comes_out_right_or_is_refused(tmp_path, text, read, code_page):
    path, name = tmp_path / "file", NAMES[code_page]
    for encoding in ("utf-8", "utf-16"):
        path.write_text(text.replace("bert", name), encoding)
        assert read(path) == name
    path.write_text(text.replace("bert", name), code_page)
    with pytest.raises(InputError, match="Save the file as UTF-8"):
        read(path)


@pytest.mark.parametrize("code_page", NAMES)
def test_another_code_page_does_no_harm_where_nothing_is_read(tmp_path, code_page):
    path, name = tmp_path / "file", NAMES[code_page]
    path.write_text(f"{name}\nm,{name}\n8,{name}\n", code_page)
    assert [row.integer("m") for row in read_table(path, ["m"])] == [8]
    path.write_text("plain\n" * 50_000 + f"{name}\n{LOG}", code_page)
    assert [run.total_ms for run in read_runs(path)] == [2]


def test_a_heading_is_not_known_by_its_ascii_letters_alone(tmp_path):
    (tmp_path / "file").write_text("m,b型\n8,4\n", "gbk")
    with pytest.raises(InputError, match=r"line 1.*Save the file as UTF-8"):
        read_table(tmp_path / "file", ["m"]).position("b")


def test_a_time_beside_a_comma_of_another_code_page_is_not_passed_over(tmp_path):
    (tmp_path / "log").write_text(LOG.replace(", ", "\uff0c"), "gbk")
    with pytest.raises(InputError, match="Save the file as UTF-8"):
        list(read_runs(tmp_path / "log"))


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
