"""Call logs as shapes, and other benchmark tools' JSON as history. The figures are made up."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from properties.edits import damaged, editors, seeded

from compare.errors import InputError
from compare.history.database import open_history
from compare.history.importers.saved_files import read_history_file
from compare.ops.gemm.workload import GemmWorkload

# Each writer logs a column-major bf16 product `count` times. It returns the text, and the count that it shows.


def rocblas_command(a, b, batch, m, n, k, count):
    return (
        f"./rocblas-bench -f gemm_strided_batched_ex --transposeA {a} --transposeB {b} -m {m} -n {n} -k {k} "
        f"--alpha -1 --a_type bf16_r --lda 7 --d_type f32_r --batch_count {batch} --compute_type f32_r\n"
    ) * count, count


def hipblaslt_command(a, b, batch, m, n, k, count):
    sizes = f"-m {m} -n {n} -k {k} --transA {a} --transB {b} --batch_count {batch}"
    return (
        f"   {count} hipblaslt-bench --api_method c {sizes}  --a_type bf16_r --activation_type none\n",
        count,
    )


def rocblas_trace(a, b, batch, m, n, k, count):
    operand = "0x7f00,bf16_r,64,4096"
    arguments = f"{a},{b},{m},{n},{k},1,{operand},{operand},0,{operand},{operand},{batch},f32_r,0,0,none"
    return f"rocblas_gemm_strided_batched_ex,{arguments}\n" * count, count


def rocblas_profile(a, b, batch, m, n, k, count):
    return (
        f"- {{ rocblas_function: \"rocblas_gemm_batched_ex\", a_type: \"bf16_r\", transA: '{a}', transB: '{b}', "
        f"M: {m}, N: {n}, K: {k}, batch_count: {batch}, call_count: {count} }}\n"
    ), count


def every_layer(*call):
    return "".join(write(*call)[0] for write in (rocblas_trace, rocblas_command, rocblas_profile)), call[-1]


def tunable_op(a, b, batch, m, n, k, _):
    row = f"GemmStridedBatchedTunableOp_BFloat16_{a}{b},{(a + b).lower()}_{m}_{n}_{k}_B_{batch}_ld_1_2_3,Default,0.1"
    return f"Validator,PT_VERSION,2.9.0\n{row}\n", None


def bench_table(a, b, batch, m, n, k, _):
    header = "[0]:transA,transB,batch_count,m,n,k,a_type,hipblaslt-Gflops,us"
    return (
        f"hipBLASLt version: 900\n{header}\n  {a},{b},{batch},{m},{n},{k},bf16_r,1,2\n  --kernel name: C\n",
        None,
    )


CALL_LOGS = [
    rocblas_command,
    hipblaslt_command,
    rocblas_trace,
    rocblas_profile,
    every_layer,
    tunable_op,
    bench_table,
]
sizes, transposes = st.integers(1, 10**6), st.sampled_from("NT")


@pytest.mark.parametrize("write", CALL_LOGS)
@seeded(15)
@given(call=st.tuples(transposes, transposes, sizes, sizes, sizes, sizes, st.integers(1, 4)), editor=editors)
def test_a_logged_call_gives_the_row_major_product_and_its_count(save, write, call, editor):
    (a, b, batch, m, n, k, _), (text, count) = call, write(*call)
    (shape,) = GemmWorkload.read_shapes(str(save(editor.saved(text))))
    assert (shape.pop("count", None), shape.pop("source", None)) == (count, count and "file")
    assert shape == {"b": batch, "m": n, "n": m, "k": k, "layout": (b + a).lower(), "precision": "bf16"}


@pytest.mark.parametrize("write", CALL_LOGS)
@seeded(40)
@given(data=st.data())
def test_a_damaged_call_log_gives_real_problems_or_a_message(save, write, data):
    path = save(data.draw(damaged(write("T", "N", 2, 30, 40, 50, 2)[0])))
    with suppress(InputError):
        problems = GemmWorkload(GemmWorkload.read_shapes(str(path))).problems((), on_gpu=False)
        assert problems and all(problem.flops > 0 and problem.least_bytes > 0 for problem in problems)


def google(times_ms, unit, per_ms):
    runs = [
        {"name": name, "run_name": name, "run_type": "iteration", "real_time": scale * time * per_ms}
        for name, time in times_ms.items()
        for scale in (3, 1, 0.5)
    ]
    runs += [{**runs[0], "name": "x_stddev", "run_type": "aggregate", "aggregate_name": "stddev"}]
    benchmarks = [run | {"time_unit": unit, "cpu_time": 1} for run in runs]
    return json.dumps({"context": {"date": "2026-03-01T02:00:00+02:00"}, "benchmarks": benchmarks}, indent=1)


def data_js(times_ms, unit, per_ms):
    benches = [
        {"name": name, "value": time * per_ms, "unit": f"{unit}/op"} for name, time in times_ms.items()
    ]
    entry = {"commit": {"id": "c0ffee"}, "date": 1772323200000, "tool": "go", "benches": benches}
    return "window.BENCHMARK_DATA = " + json.dumps({"entries": {"All": [entry]}}, indent=1)


@pytest.mark.parametrize("write", [google, data_js])
@seeded(25)
@given(
    times=st.dictionaries(
        st.text("aé/<1", min_size=1, max_size=6), st.floats(1e-6, 1e6), min_size=1, max_size=3
    ),
    unit=st.sampled_from([("ns", 1e6), ("us", 1e3), ("ms", 1), ("s", 1e-3)]),
    editor=editors,
)
def test_benchmark_json_gives_back_its_times(save, write, times, unit, editor):
    readings = list(read_history_file(save(editor.saved(write(times, *unit)))))
    assert {reading.series.case: reading.time_ms for reading in readings} == pytest.approx(times)
    assert {reading.run.date for reading in readings} == {"2026-03-01"}


@pytest.mark.parametrize("write", [google, data_js])
@seeded(80)
@given(data=st.data())
def test_damaged_benchmark_json_is_stored_or_refused(save, write, data):
    path = save(data.draw(damaged(write({"sort": 2.5}, "us", 1e3))))
    with suppress(InputError), open_history(path.with_name("history.db"), create=True) as history:
        readings = list(read_history_file(path))
        assert all(reading.status == "failed" or 0 < reading.time_ms < 1e13 for reading in readings)
        history.add(readings)
