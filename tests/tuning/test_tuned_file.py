import csv
import gzip
import multiprocessing
import os
import signal
from dataclasses import replace
from pathlib import Path

import pytest

from compare.errors import InputError
from compare.ops.gemm.problem import GemmProblem
from compare.ops.moe.problem import MoeProblem
from compare.ops.registry import workload_of
from compare.ops.tuned.tuned_file import Entry, TunedFile

SAMPLES = Path(__file__).parents[3] / "shared/samples/shapes"
HEADER = (
    "arch,quant_type,indtype,token,inter_dim,model_dim,expert,topk,q_size_n,q_size_k,sol_type,sol_id,time_us"
)
OLD_ROW = "gfx936,no_quant,torch.float16,1,256,7168,256,8,0,0,asm,10001+20100,121.2912857142849"
NEW_ROW = "here,no_quant,torch.float16,16,256,7168,256,8,0,0,triton,a+b,12.5000"
PROBLEM = MoeProblem(precision="fp16")
WINNER = Entry("here", PROBLEM.case(), "triton", "a+b", 12.5)


@pytest.fixture
def file(tmp_path):
    return TunedFile(tmp_path / "tuned.csv", workload_of("moe").tuned_format)


def recorded(file, content, entry=WINNER):
    file.path.write_bytes(content if isinstance(content, bytes) else content.encode())
    file.record(entry)
    assert file.tuned_for("here")[entry.case.name] == entry
    return file.path.read_bytes()


@pytest.mark.parametrize("start", ["", HEADER, HEADER + "\n"])
def test_an_empty_file_gets_the_old_tuners_columns(file, start):
    assert recorded(file, start).decode() == f"{HEADER}\n{NEW_ROW}\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_every_old_byte_stays_and_a_missing_final_newline_fuses_nothing(file, encoding, newline):
    old = newline.join(["# by José", HEADER, "", OLD_ROW + " "])
    assert recorded(file, old.encode(encoding)) == (old + newline + NEW_ROW + newline).encode(encoding)


def test_a_gzipped_file_stays_one(file):
    assert (
        gzip.decompress(recorded(file, gzip.compress(HEADER.encode()))).decode() == f"{HEADER}\n{NEW_ROW}\n"
    )


def test_a_spreadsheets_semicolons_and_decimal_commas_are_followed(file):
    old, new = (
        text.replace(",", ";").replace("1.2", "1,2").replace("2.5", "2,5") for text in (OLD_ROW, NEW_ROW)
    )
    assert recorded(file, f"{HEADER.replace(',', ';')}\n{old}\n").decode().splitlines()[1:] == [old, new]


def test_columns_go_by_name_and_a_missing_arch_is_added(file):
    header = "why,time_us,sol_id,sol_type,topk,expert,model_dim,inter_dim,token,indtype,quant_type"
    row = '"two\nlines, quoted",3.5,576,ck,8,256,7168,256,16,torch.float16,no_quant'
    recorded(file, f"{header}\n{row}\n{header}\n{row}\n")
    with file.path.open(newline="") as text:
        old, repeated_header, _, new = csv.DictReader(text)
    assert (old["why"], old["sol_id"], old["arch"]) == ("two\nlines, quoted", "576", "")
    assert (new["why"], new["inter_dim"], new["time_us"], new["arch"]) == ("", "256", "12.5000", "here")
    assert list(repeated_header) == list(repeated_header.values())


@pytest.mark.parametrize(
    "result", ["ck,1,inf", "ck,1,-1", "ck,1,0", "ck,1,", "ck,1,nan", ",,5", "Null,Null,5"]
)
def test_a_row_without_a_valid_time_is_not_tuned_and_is_replaced(file, result):
    content = f"{HEADER},mine\n{NEW_ROW.rsplit(',', 3)[0]},{result},kept\n{OLD_ROW},\n"
    file.path.write_text(content)
    assert file.tuned_for("here") == {}
    assert recorded(file, content).decode() == f"{HEADER},mine\n{NEW_ROW},kept\n{OLD_ROW},\n"


def test_of_repeated_rows_the_fastest_counts_and_none_outlives_a_retune(file):
    content = "\n".join(
        [HEADER, *(NEW_ROW.replace("a+b,12.5", result) for result in ("x,3.", "y,2.", "z,4."))]
    )
    file.path.write_text(content)
    assert file.tuned_for("here")[WINNER.case.name].sol_id == "y"
    assert recorded(file, content).decode().splitlines()[1:] == [NEW_ROW] * 3


def test_rows_that_state_no_problem_are_kept(file):
    zero_tokens = OLD_ROW.replace("float16,1,", "float16,0,")
    assert recorded(file, f"{HEADER}\n{zero_tokens}\n").decode().splitlines()[1:] == [zero_tokens, NEW_ROW]
    assert "line 2: tokens is '0'" in file.warning


def test_what_the_old_columns_cannot_say_gets_a_column(file):
    unusual = replace(WINNER, case=replace(PROBLEM, activation="gelu", gate_only=True).case(), sol_id="c")
    lines = recorded(file, f"{HEADER}\n{NEW_ROW}\n", unusual).decode().splitlines()
    assert lines[:2] == [HEADER + ",activation,gate_only", NEW_ROW + ",,"]
    assert file.entries() == [WINNER, unusual]


def test_a_block_shape_is_stored_and_zeros_mean_the_usual_one(file):
    block = replace(WINNER, case=replace(PROBLEM, quant_type="int8_w8a8_block").case())
    content = recorded(file, "", block)
    assert b",8,128,128,triton" in content
    file.path.write_bytes(content.replace(b"128,128", b"0,0").replace(b"float16", b"int8"))
    assert file.entries() == [block]


def test_a_gemm_row_comes_back(tmp_path):
    entry = replace(WINNER, case=GemmProblem(2, 3, 4, 5, "int8", "nt", "gelu").case())
    content = recorded(TunedFile(tmp_path / "gemm.csv", workload_of("gemm").tuned_format), "", entry)
    assert content.decode().splitlines()[1] == "here,2,3,4,5,int8,nt,gelu,triton,a+b,12.5000"


def test_a_link_and_the_mode_stay(file, tmp_path):
    file.path.write_text(HEADER)
    file.path.chmod(0o640)
    (tmp_path / "link.csv").symlink_to(file.path)
    TunedFile(tmp_path / "link.csv", file.format).record(WINNER)
    assert (tmp_path / "link.csv").is_symlink() and file.entries() == [WINNER]
    assert file.path.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("token,model_dim,inter_dim,expert,topk,dtype,us\n", "no tuned moe file"),
        ("# My notes\n", "no tuned moe file"),
        (f"{HEADER}\n{OLD_ROW}{OLD_ROW}\n", "line 2: 25 cells"),
        ("PK\x03\x04", "spreadsheet"),
    ],
)
def test_another_kind_of_file_is_refused_untouched(file, content, message):
    file.path.write_text(content)
    with pytest.raises(InputError, match=message):
        file.record(WINNER)
    assert file.path.read_text() == content


def test_a_pipe_is_refused(file):
    os.mkfifo(file.path)
    with pytest.raises(InputError, match="not a plain file"):
        file.entries()


def record_tokens(path, counts):
    for tokens in counts:
        TunedFile(path, workload_of("moe").tuned_format).record(
            replace(WINNER, case=replace(PROBLEM, tokens=tokens).case())
        )


def die_in_mid_write(path):
    os.fsync = lambda descriptor: (os.ftruncate(descriptor, 20), os.kill(os.getpid(), signal.SIGKILL))
    record_tokens(path, [2])


def in_processes(*calls):
    context = multiprocessing.get_context("spawn")
    processes = [context.Process(target=function, args=arguments) for function, *arguments in calls]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


def test_tuners_at_once_lose_no_row_and_repeat_none(file):
    assert in_processes(
        (record_tokens, file.path, range(1, 61)), (record_tokens, file.path, range(90, 30, -1))
    ) == [0, 0]
    assert sorted(entry.case.columns["tokens"] for entry in file.entries()) == list(range(1, 91))
    assert file.path.read_text().count("sol_id") == 1


def test_a_kill_in_mid_write_leaves_the_old_file_and_no_lock(file):
    file.path.write_text(f"{HEADER}\n{OLD_ROW}\n")
    assert in_processes((die_in_mid_write, file.path)) == [-signal.SIGKILL]
    assert file.path.read_text() == f"{HEADER}\n{OLD_ROW}\n"
    file.record(WINNER)
    assert file.path.read_text() == f"{HEADER}\n{OLD_ROW}\n{NEW_ROW}\n"


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("hygon_tuned*")), ids=lambda path: path.stem)
def test_the_old_tuners_own_files_keep_their_rows(file, sample):
    before = TunedFile(sample, file.format).entries()
    recorded(file, sample.read_bytes())
    assert len(before) >= 20 and file.entries() == [*before, WINNER]
