"""Shape tables, tuned files and history CSVs."""

import math
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from properties.edits import damaged, editors, seeded, spreadsheets

from compare.errors import InputError
from compare.history.database import open_history
from compare.history.importers.saved_files import read_history_file
from compare.ops.gemm.problem import EPILOGUES, LAYOUTS, GemmProblem
from compare.ops.gemm.workload import GemmWorkload
from compare.ops.moe.problem import PRECISIONS, MoeProblem
from compare.ops.moe.quant import QUANTS
from compare.ops.moe.workload import MoeWorkload
from compare.ops.topk.problem import DATA_KINDS
from compare.ops.topk.workload import TopkWorkload
from compare.ops.tuned.tuned_file import Entry, TunedFile

FORMATS = {op.kind: op.tuned_format for op in (GemmWorkload, MoeWorkload)}
sizes, small = st.integers(8, 10**9), st.integers(1, 8)
precisions = st.sampled_from(PRECISIONS)
times = st.integers(1, 10**9).map(lambda count: count / 10**4)
names = st.text('abcXYZ09 éß,;"|/=.', min_size=1, max_size=12).map(lambda text: " ".join(f"n{text}".split()))
gemms = st.fixed_dictionaries(
    dict.fromkeys("bmnk", sizes)
    | {"precision": precisions, "layout": st.sampled_from(LAYOUTS), "epilogue": st.sampled_from(EPILOGUES)}
)
layers = st.fixed_dictionaries(
    dict.fromkeys(["tokens", "hidden_size", "inter_size", "experts"], sizes)
    | {
        "topk": small,
        "precision": precisions,
        "quant_type": st.sampled_from(list(QUANTS)),
        "gate_only": st.booleans(),
    }
)
topks = st.fixed_dictionaries(
    {"rows": sizes, "cols": sizes, "k": small, "largest": st.booleans(), "data": st.sampled_from(DATA_KINDS)}
)


@pytest.mark.parametrize(
    ("op", "rows"),
    [(GemmWorkload, gemms), (MoeWorkload, layers), (TopkWorkload, topks)],
    ids=["gemm", "moe", "topk"],
)
@seeded(30)
@given(data=st.data(), sheet=spreadsheets, editor=editors)
def test_shapes_come_back(save, op, rows, data, sheet, editor):
    written = data.draw(st.lists(rows, min_size=1, max_size=3))
    path = save(editor.saved(sheet.table(written[0], [map(row.get, written[0]) for row in written])))
    assert op.read_shapes(str(path)) == written


SHAPES = {
    GemmWorkload: 'b,m,n,k,dtype,layout,bias,count\n1,64,"1,024",32,torch.float16,nt,True,12\n2,8,8,8,bf16,,no,\n',
    MoeWorkload: "token,model_dim,inter_dim,expert,topk,act_type,dtype,q_dtype_a,q_dtype_w,q_type,use_g1u1,seed\n"
    "16,7168,256,256,8,ActivationType.Silu,torch.bfloat16,torch.int8,torch.int8,QuantType.per_Token,1,3\n",
    TopkWorkload: "sep=;\nrows;cols;k;precision;sorted\n64;4096,0;8;fp16;true\n1;16;16;;\n",
}


@pytest.mark.parametrize("op", SHAPES, ids=["gemm", "moe", "topk"])
@seeded(120)
@given(data=st.data())
def test_a_damaged_table_gives_real_sizes_or_a_message(save, op, data):
    with suppress(InputError):
        for shape in op.read_shapes(str(save(data.draw(damaged(SHAPES[op]))))):
            for name in shape.keys() & op.problem_type.sizes().keys():
                assert 1 <= shape[name] < 2**63


cases = {
    "gemm": gemms.map(lambda row: GemmProblem(**row).case()),
    "moe": layers.map(lambda row: MoeProblem(**row).case()),
}


@pytest.mark.parametrize("op", FORMATS)
@seeded(25)
@given(data=st.data(), sheet=spreadsheets, editor=editors)
def test_winners_come_back_from_a_tuned_file_that_was_saved_again(save, op, data, sheet, editor):
    winners = st.builds(Entry, names, cases[op], st.just("triton"), names, times)
    old, new = data.draw(st.lists(winners, min_size=2, max_size=2, unique_by=lambda entry: entry.case.name))
    row = {"arch": old.arch, **FORMATS[op].cells_of(old.case)}
    row |= {"sol_type": old.sol_type, "sol_id": old.sol_id, "time_us": old.time_us}
    file = TunedFile(save(editor.saved(sheet.table(row, [row.values()]))), FORMATS[op])
    assert file.entries() == [old]
    file.record(new)
    assert file.entries() == [old, new]


TUNED = (
    "quant_type,indtype,token,inter_dim,model_dim,expert,topk,q_size_n,q_size_k,sol_type,sol_id,time_us\n"
    'no_quant,torch.float16,1,256,7168,256,8,0,0,asm,"10001,20100",121.29\n'
    "int8_w8a8_block,torch.int8,16,256,7168,256,8,128,128,ck,576,3.5\n"
)


@seeded(150)
@given(content=damaged(TUNED))
def test_a_damaged_tuned_file_takes_a_winner_and_loses_none_or_stays_as_it_is(save, content):
    file = TunedFile(save(content), FORMATS["moe"])
    winner = Entry("here", MoeProblem(precision="fp16").case(), "triton", "a+b", 12.5)
    try:
        before = file.entries()
        file.record(winner)
    except InputError:
        assert file.path.read_bytes() == content
        return
    assert all(0 < entry.time_us < math.inf for entry in before)
    assert file.entries() == [*before, winner]


moments = st.datetimes(datetime(2001, 1, 1), datetime(2090, 1, 1)).map(
    lambda moment: moment.replace(second=0, microsecond=0, tzinfo=UTC)
)
DATE_FORMATS = {
    "%Y-%m-%dT%H:%M:%SZ": None, "%Y/%m/%d %H:%M": None, "%d.%m.%Y %H:%M": None, "%b %d, %Y %I:%M %p": None,
    "%m/%d/%Y %I:%M %p": "mdy", "%d/%m/%y %H:%M": "dmy",
}  # fmt: skip


@seeded(80)
@given(
    rows=st.lists(st.tuples(moments, names, times), min_size=1, max_size=4),
    form=st.sampled_from(list(DATE_FORMATS)),
    sheet=spreadsheets,
    editor=editors,
)
def test_past_times_come_back(save, rows, form, sheet, editor):
    text = sheet.table(["date", "series", "time_ms"], [(when.strftime(form), *rest) for when, *rest in rows])
    found = read_history_file(save(editor.saved(text)), DATE_FORMATS[form])
    assert [(reading.run.time, reading.series.case, reading.time_ms) for reading in found] == rows


HISTORIES = (
    'date,series,time_ms,commit\n2026-01-13T02:00:00+01:00,bert,1.5,abc\n14/01/2026,bert,n/a,\n46040,"a, b",2 ms,d\n'
    "Jan 5 2026 3:04 PM EST,vit,3,\n1767225600,vit,4,\n",
    "date,series,time_ms,run_id,case,backend,device,timer,status,time_low_ms,time_high_ms,rel_error\n"
    "2026-01-01,bert | ort,1.5,r1,bert,ort,cpu,host,ok,1.4,1.6,1e-6\n"
    "2026-01-02,bert | ort,,r2,bert,ort,cpu,,failed,,,\n",
    "2023-06-01 02:00:03.123456\ngfx90a\n/models/bert.onnx\nInt8 / BatchSize: 64\n"
    "GEMM Provider,Total Time (ms),CK GEMM Time (ms),RB GEMM Time (ms)\nCK,40.5,30.25,0.0\nrocBLAS,0.0,0.0,0.0\n",
)


@seeded(300)
@given(content=damaged(*HISTORIES))
def test_a_damaged_history_csv_is_stored_with_real_times_or_gives_a_message(save, content):
    with suppress(InputError):
        readings = list(read_history_file(save(content)))
        for reading in readings:
            assert all(
                part.time_ms is None or 0 < part.time_ms < 1e100 for part in (reading, *reading.kernels)
            )
            assert min(reading.low_ms or 0, reading.high_ms or 0, *reading.values.values()) >= 0
        with open_history(save(b"", "history.db"), create=True) as history, history.writing():
            history.add(readings)
            assert {run.date for series in history.series() for run in series.runs} <= {
                r.run.date for r in readings
            }
