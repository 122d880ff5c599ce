"""Every kind of file that `compare diff` reads. The figures are made up."""

import json
import math
from dataclasses import asdict
from itertools import accumulate
from statistics import median

import pytest
from hypothesis import given
from hypothesis import strategies as st
from properties.edits import damaged, editors, seeded, spreadsheets
from saved_logs import perf_log, rocblas_log

from compare.diff.entries import read_entries
from compare.diff.pairing import pair_files
from compare.errors import InputError

# Each writer takes the total and the kernels' times in ms. It returns the text, and what the text says.


def migraphx(total, times):
    rows = [(f"gpu::code_object::add{at}_kernel", time, at + 1) for at, time in enumerate(times)]
    product = "@2 = gpu::gemm[alpha=1](x,@1) -> half_type, {1, 4}, {4, 1}: 0.5ms, 9%\n"
    listing = "@1 = @literal{ ... } -> half_type, {8, 4}, {4, 1}: 0.001ms, 1%\n" + product
    rows.append(("gpu::gemm", 0.5, 1))
    return perf_log(total, rows, listing=listing), total, {name: time for name, time, _ in rows}


def rocblas(total, _):
    return "rocblas-bench -f gemm -r f16_r\n" + rocblas_log((64, round(total * 1e3))), total, {"gemm": total}


def hipblaslt(total, times):
    header = "transA,transB,batch_count,m,n,k,a_type,hipblaslt-Gflops,us"
    solutions = (
        f"[{at}]:{header}\n    T,N,2,64,128,256,bf16_r,{8.389 / time:g},{time * 1e3:.0f}\n    --kernel name: C{at}\n"
        for at, time in enumerate([total, *times])
    )
    best = min(total, *times)
    return "hipBLASLt version: 900\nDevice ID 0 : A GPU gfx942\n" + "".join(solutions), best, {"gemm": best}


def ck(total, times):
    tried = "".join(f"Perf: {time:10g} ms, 1 TFlops, 2 GB/s, Xdl<{at}>\n" for at, time in enumerate(times))
    text = (
        f"a_m_k: dim 2, lengths {{64, 256}}, strides {{256, 1}}\nfound {len(times)} instances\n{tried}"
        f"Best Perf for datatype = f16 M = 64 N = 128 K = 256 : {total:g} ms, 2 TFlops, 4 GB/s, Xdl<0>\n"
    )
    return text, total, {"gemm": total}


def trtexec(total, times):
    layers = {f"Conv {at} + Relu": time for at, time in enumerate(times)}
    lines = [
        f"GPU Compute Time: min = 0.0001 ms, max = 999 ms, mean = 7 ms, median = {total:g} ms",
        "   Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer",
        *(f"  {9 * time:.2f}  {time:.4f}  1.0000  12.5   {name}" for name, time in layers.items()),
        "  40.00  0.4000  0.4000  100.0   Total",
    ]
    banner = "&&&& RUNNING TensorRT.trtexec [TensorRT v8601] # trtexec --onnx=a.onnx --fp16\n"
    return banner + "".join(f"[01/02/2026-03:04:05] [I] {line}\n" for line in lines), total, layers


def trtexec_export(_, times):
    layers = {f"Größe {at}": time for at, time in enumerate(times)}
    items = [{"name": name, "timeMs": 9 * time, "averageMs": time} for name, time in layers.items()]
    return json.dumps([{"count": 9}, *items], indent=1, ensure_ascii=False), None, layers


def event(cat, name, start_ms, time_ms, **args):
    return {
        "ph": "X",
        "cat": cat,
        "name": name,
        "tid": 1,
        "ts": start_ms * 1e3,
        "dur": time_ms * 1e3,
        "args": args,
    }


def torch_trace(idle, times, category="kernel"):
    kernels, step = {f"kernel<{at}>": time for at, time in enumerate(times)}, idle + sum(times) + len(times)
    events = []
    for index in range(2):
        starts = accumulate((time + 1 for time in times), initial=index * step)
        events.append(event("user_annotation", f"ProfilerStep#{index}", index * step, step))
        events += [event(category, name, next(starts), time) for name, time in kernels.items()]
    return (
        json.dumps({"deviceProperties": [{"name": "A GPU"}], "traceEvents": events}, indent=1),
        step,
        kernels,
    )


def torch_cpu_trace(idle, times):
    return torch_trace(idle, times, "cpu_op")


def ort_profile(total, times):
    operators = {"MatMul" if at == 0 else f"Op{at}": time for at, time in enumerate(times)}
    shapes = {"input_type_shape": [{"float": [2, 8]}], "output_type_shape": [{"float": [2, 4]}]}
    events = []
    for start, slowdown in ((0, 5), (1e5, 1), (2e5, 1)):
        events += [
            event("Node", f"{name}_kernel_time", start + at * 1e4, time * slowdown, op_name=name, **shapes)
            for at, (name, time) in enumerate(operators.items())
        ]
        events.append(event("Session", "model_run", start, total * slowdown))
    return "[\n" + ",\n".join(map(json.dumps, events)) + "\n]\n", total, operators


def rocprof(_, times, sheet=None):
    kernels = {f"void add<float, {at}>(int, float*)": time for at, time in enumerate(times)}
    header = ["Name", "Calls", "TotalDurationNs", "Percentage"]
    rows = [[name, 3, round(time * 1e6), round(100 * time / sum(times), 2)] for name, time in kernels.items()]
    return as_table(header, rows, sheet), None, kernels


def as_table(header, rows, sheet):
    plain = "".join(",".join(map(json.dumps, row)) + "\n" for row in [header, *rows])
    return sheet.table(header, rows) if sheet else plain


def rocprof_trace(_, times, sheet=None):
    kernels = {f"void add<float, {at}>(int, float*)": time for at, time in enumerate(times)}
    header = ["Kind", "Kernel_Name", "Start_Timestamp", "End_Timestamp", "Grid_Size_X"]
    rows = [
        ["KERNEL_DISPATCH", name, start, start + round(time * 5e5), 64]
        for start in (7 * 10**13, 8 * 10**13)
        for name, time in kernels.items()
    ]
    return as_table(header, rows, sheet), None, kernels


def nsys(_, times, sheet=None):
    kernels = {f"void add<float, {at}>(T1 *, int)": time for at, time in enumerate(times)}
    header = ["Time (%)", "Total Time (ns)", "Instances", "Avg (ns)", "Name"]
    rows = [[round(100 * t / sum(times), 1), round(t * 1e6), 2, 1.5, name] for name, t in kernels.items()]
    return as_table(header, rows, sheet), None, kernels


def nsys_columns(_, times):
    kernels = {f"void add<float, {at}>(T1 *, int)": time for at, time in enumerate(times)}
    rows = (
        f"  {100 * time / sum(times):7.1f}  {round(time * 1e6):15,}      1,200  1,000.5  9  2,000  {name}  \n"
        for name, time in kernels.items()
    )
    header = " Time (%)  Total Time (ns)  Instances  Avg (ns)  Min (ns)  Max (ns)  Name\n -----  ----\n"
    return header + "".join(rows), None, kernels


def trtexec_7(total, _):
    lines = ["Host Latency", "median: 999 ms (end to end 999 ms)", "GPU Compute", f"median: {total:g} ms"]
    banner = "&&&& RUNNING TensorRT.trtexec # trtexec --onnx=a.onnx\n"
    return banner + "".join(f"[01/02/2021-03:04:05] [I] {line}\n" for line in lines), total, {}


def trtexec_times(total, _):
    rows = [json.dumps({"computeMs": time, "latencyMs": 999}) for time in (total, total, 9 * total)]
    return "[\n  " + "\n, ".join(rows) + "\n]\n", total, {}


def perf_test(total, _):
    return (
        "$ onnxruntime_perf_test -e cuda -s a.onnx\nSession creation time cost: 0.2 s\n"
        f"Average inference time cost total: {total:f} ms\nMax Latency: 9 s\nP50 Latency: {total / 1e3:g} s\n",
        total,
        {},
    )


def benchmark_app(total, times):
    layers = {f"Type{at} jit_avx2": time for at, time in enumerate(times)}
    table = "".join(
        f"/block/... EXECUTED  layerType: {name.replace(' ', '  execType: ')}  "
        f"realTime (ms): {time:.3f}  cpuTime (ms): 1.0\n"
        for name, time in layers.items()
    )
    requests = (table + "Total time:  1.000 milliseconds\n") * 2
    latency = f"[ INFO ] Latency:\n[ INFO ]    Median:  {total:.3f} ms\n[ INFO ]    Average:  999.00 ms\n"
    return "$ benchmark_app -m a.xml -pc\n" + requests + latency, total, layers


TEXT_LOGS = [migraphx, rocblas, hipblaslt, ck, trtexec, trtexec_7, perf_test, benchmark_app]
TABLES = [rocprof, rocprof_trace, nsys]
PROFILES = [trtexec_export, trtexec_times, torch_trace, torch_cpu_trace, ort_profile, nsys_columns, *TABLES]
times_ms = st.integers(1, 999_999).map(lambda microseconds: microseconds / 1000)
kernel_times = st.lists(times_ms, min_size=1, max_size=5)


def assert_says(path, totals, kernels):
    (entry,) = read_entries(path)
    found = entry.measurement
    assert found.status == "ok" and "cut off" not in " ".join(found.notes)
    assert [median(round_.samples_ms) for round_ in found.rounds] == pytest.approx(totals)
    listed = found.profiles[0].kernels if found.profiles else []
    assert {kernel.name: kernel.time_ms for kernel in listed} == pytest.approx(kernels)


@pytest.mark.parametrize("write", TEXT_LOGS)
@seeded(30)
@given(
    totals=st.lists(times_ms, min_size=1, max_size=3),
    times=kernel_times,
    prefix=st.sampled_from(["", "    ", "> ", "2026-01-02T03:04:05.678Z ", "\x1b[32m[job 7]\x1b[0m "]),
    suffix=st.sampled_from(["", "  "]),
    editor=editors,
)
def test_a_log_gives_back_each_repeat(save, write, totals, times, prefix, suffix, editor):
    texts, said, kernels = zip(*(write(total, times) for total in totals), strict=True)
    text = "".join(f"{prefix}{line}{suffix}\n" for line in "".join(texts).splitlines())
    assert_says(save(editor.saved(text)), list(said), kernels[0])


@pytest.mark.parametrize("write", PROFILES)
@seeded(25)
@given(total=times_ms, times=kernel_times, editor=editors)
def test_a_profile_gives_back_its_times(save, write, total, times, editor):
    text, total, kernels = write(total, times)
    assert_says(save(editor.saved(text)), [total] if total else [], kernels)


@pytest.mark.parametrize("write", TABLES)
@seeded(40)
@given(times=kernel_times, sheet=spreadsheets, editor=editors)
def test_kernel_statistics_survive_a_spreadsheet(save, write, times, sheet, editor):
    text, _, kernels = write(None, times, sheet)
    assert_says(save(editor.saved(text)), [], kernels)


@pytest.mark.parametrize("write", TEXT_LOGS + PROFILES)
def test_no_cut_gives_a_wrong_total(save, write):
    text, total, _ = write(12.345, [20.5, 31.25])
    for end in range(max(len(text) - 500, 0), len(text)):
        try:
            entries = read_entries(save(text[:end]))
        except InputError:
            continue
        for found in (entry.measurement for entry in entries if entry.measurement.rounds):
            assert found.rounds[0].samples_ms == pytest.approx([total]) or "cut off" in " ".join(found.notes)


@pytest.mark.parametrize("write", TEXT_LOGS + PROFILES)
@seeded(100)
@given(data=st.data())
def test_damage_gives_real_times_or_a_message(save, write, data):
    text = write(12.345, [20.5, 31.25])[0]
    try:
        entries = read_entries(save(data.draw(damaged(text, text * 2))))
        results = pair_files(["a", "b"], [entries, entries])
    except InputError:
        return
    for found in (side for result in results for side in result.measurements):
        assert all(0 < time < math.inf for round_ in found.rounds for time in round_.samples_ms)
        assert all(0 <= kernel.time_ms < math.inf for profile in found.profiles for kernel in profile.kernels)
        assert found.status == "ok" or found.notes
        json.dumps(asdict(found), allow_nan=False, ensure_ascii=False).encode()
