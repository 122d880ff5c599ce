import json

import pytest

from compare.analysis.results import analyse_case
from compare.diff.pairing import pair_files
from compare.errors import InputError
from compare.logs import recognise


def event(cat, name, ts, dur, **args):
    return {"ph": "X", "cat": cat, "name": name, "pid": 1, "tid": 1, "ts": ts, "dur": dur, "args": args}


def trace(events):
    return json.dumps(
        {"schemaVersion": 1, "deviceProperties": [{"id": 0, "name": "A GPU"}], "traceEvents": events},
        indent=1,
    )


GPU_STEPS = [
    event("kernel", "warm_up_kernel", 0, 900),
    event("user_annotation", "ProfilerStep#1", 1000, 1000),
    event("gpu_user_annotation", "ProfilerStep#1", 1100, 1500),
    event("cpu_op", "aten::mm", 1010, 50),
    event("kernel", "Cijk_Ailk_Bljk_HHS", 1100, 1500),
    event("user_annotation", "ProfilerStep#2", 2000, 1000),
    event("kernel", "Cijk_Ailk_Bljk_HHS", 2600, 2300),
    event("gpu_memcpy", "Memcpy DtoH", 4900, 100),
]


def test_a_gpu_trace_gives_means_per_step_and_waits_for_the_device(figures, read, monkeypatch):
    monkeypatch.setattr(recognise, "_BLOCK", 200)  # so that events straddle blocks
    assert figures(trace(GPU_STEPS))[:2] == ([2.0], {"Cijk_Ailk_Bljk_HHS": 1.9, "Memcpy DtoH": 0.05})
    assert read(trace(GPU_STEPS))[0].measurement.facts["device"] == "A GPU"


def test_a_profile_may_be_pasted_in_a_fence(figures):
    assert figures(f"Mine:\n```json\n{trace(GPU_STEPS)}\n```\n") == figures(trace(GPU_STEPS))


def test_a_cpu_trace_counts_nested_operators_once_and_invents_no_total(figures):
    events = [
        event("cpu_op", "aten::linear", 0, 1000),
        event("cpu_op", "aten::t", 0, 100),
        event("cpu_op", "aten::addmm", 100, 800),
        event("cpu_op", "aten::relu", 1000, 500),
    ]
    totals, kernels, notes = figures(trace(events))
    assert (totals, kernels) == (
        [],
        {"aten::linear": 0.1, "aten::t": 0.1, "aten::addmm": 0.8, "aten::relu": 0.5},
    )
    assert "no ProfilerStep" in notes


def test_a_cut_trace_gives_what_it_holds_and_a_damaged_one_is_refused(figures):
    text = trace(GPU_STEPS)
    totals, kernels, notes = figures(text[: text.index("Memcpy")])
    assert (totals, kernels) == ([], {"warm_up_kernel": 0.9, "Cijk_Ailk_Bljk_HHS": 3.8})
    assert "cut off" in notes
    for damaged in (
        text.replace('"dur": 50', '"dur": ,'),
        text.replace('"dur": 50', '"dur": "soon"'),
        text.replace("2300", "NaN"),
    ):
        with pytest.raises(InputError, match="damaged"):
            figures(damaged)


ROCPROF = (
    '"Name","Calls","TotalDurationNs","AverageNs","Percentage"\n'
    '"void add<float, 4>(int, float*)",10,7500000,750000.0,75.00\n"Cijk_Alik",5,2.5e+06,500000.0,25.00\n'
)


def test_rocprof_statistics(figures):
    assert figures(ROCPROF)[:2] == ([], {"void add<float, 4>(int, float*)": 7.5, "Cijk_Alik": 2.5})
    assert figures(ROCPROF + "Total,15,10000000,,100\n") == figures(ROCPROF)
    with pytest.raises(InputError, match="API calls"):
        figures(
            ROCPROF.replace("void add<float, 4>(int, float*)", "hipMemcpy").replace("Cijk_Alik", "hipFree")
        )
    _, kernels, notes = figures(ROCPROF[: ROCPROF.index("e+06")])
    assert list(kernels.values()) == [7.5]
    assert "cover 75%" in notes


@pytest.mark.parametrize(
    "table",
    [
        "   Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer\n  30.00  0.3000  0.2900  75.0   Conv 1.5 + Relu\n"
        "  10.00  0.1000  0.1100  25.0   MatMul_3\n  40.00  0.4000  0.4000  100.0   Total",
        "   Layer   Time (ms)   Avg. Time (ms)   Time %\n  Conv 1.5 + Relu  30.00  0.3000  75.0\n"
        "  MatMul_3  10.00  0.1000  25.0\n  Total  40.00  0.4000  100.0",
        "   Layer   Time (ms)   Avg. Time (ms)   Median Time (ms)   Time %\n"
        "  Conv 1.5 + Relu  30.00  0.3000  0.2900  75.0\n"
        "  MatMul_3  10.00  0.1000  0.1100  25.0\n  Total  40.00  0.4000  0.4000  100.0",
    ],
)
def test_trtexec_tables_of_each_version(figures, table):
    def stamped(text):
        return "".join(f"[01/02/2026-03:04:05] [I] {line}\n" for line in text.splitlines())

    profile, layers = (
        stamped(f"=== Profile (100 iterations ) ===\n{table}"),
        {"Conv 1.5 + Relu": 0.3, "MatMul_3": 0.1},
    )
    assert figures(profile) == ([], layers, "")
    summary = stamped("GPU Compute Time: min = 0.3 ms, max = 0.5 ms, mean = 0.36 ms, median = 0.35 ms")
    assert figures(summary + profile) == ([0.35], layers, "")


def test_trtexec_export_and_failure(figures):
    assert figures(json.dumps([{"count": 9}, {"name": "fc1", "timeMs": 4.5, "averageMs": 0.5}])) == (
        [],
        {"fc1": 0.5},
        "",
    )
    banner = "&&&& {} TensorRT.trtexec [TensorRT v8601] # trtexec --onnx=a.onnx\n"
    with pytest.raises(InputError, match="Failed to parse onnx file"):
        figures(
            banner.format("RUNNING") + "[01/02] [E] Failed to parse onnx file\n" + banner.format("FAILED")
        )


def ort_profile(*gemm_us):
    events, now = [event("Session", "session_initialization", 0, 50_000)], 50_000
    for time_us in gemm_us:
        events += [
            event(
                "Node",
                f"fc{n}_kernel_time",
                now + n * time_us,
                time_us,
                op_name="MatMul",
                provider="CPUExecutionProvider",
            )
            for n in (0, 1)
        ]
        events.append(event("Session", "model_run", now, 2 * time_us + 100))
        now += 2 * time_us + 200
    return json.dumps(events, indent=0)


def test_an_onnx_runtime_profile_is_one_run_without_its_warm_up(figures):
    assert figures(ort_profile(9000, 400, 8000, 500, 700))[:2] == (
        [pytest.approx(1.3)],
        {"MatMul": pytest.approx(1.2)},
    )
    totals, _, notes = figures(ort_profile(9000, 400, 500)[:-40])
    assert totals == [0.9]
    assert "cut off" in notes
    with pytest.raises(InputError, match="never ran"):
        figures(ort_profile())


def ort_profile_at(*batches):
    events = []
    for index, batch in enumerate(batches):
        made = {"op_name": "Relu", "output_type_shape": [{"float": [batch, 8]}]}
        events += [
            event("Node", "act_kernel_time", 100 * index, 10, **made),
            event("Session", "model_run", 100 * index, 20),
        ]
    return json.dumps(events)


@pytest.mark.parametrize(
    ("batches", "warning"),
    [((1, 1, 1), ""), ((4, 4, 4), "Relu act makes 4x8, not 1x8"), ((1, 1, 4), "2 different sets of shapes")],
)
def test_ort_profiles_of_other_or_mixed_batch_sizes_draw_a_warning(read, batches, warning):
    (result,) = pair_files(["a", "b"], [read(ort_profile_at(1, 1, 1)), read(ort_profile_at(*batches))])
    warnings = [note for note in analyse_case(result, 1).summaries[1].notes if note.startswith("warning")]
    assert [warning in note for note in warnings] == [True] * bool(warning)


def test_an_operator_that_only_dispatches_is_no_gemm(read):
    events = [event("cpu_op", "aten::linear", 0, 1000), event("cpu_op", "aten::addmm", 100, 800)]
    kernels = read(trace(events))[0].measurement.profiles[0].kernels
    assert {k.name: k.category for k in kernels} == {"aten::linear": "overhead", "aten::addmm": "gemm"}


def launched(name, launch, launch_us, start_us, time_us):
    call = event("cuda_runtime", "hipLaunchKernel", launch_us, 2, correlation=launch)
    return [call, event("kernel", name, start_us, time_us, correlation=launch)]


def test_kernels_belong_to_the_step_that_launched_them(figures):
    events = [
        event("kernel", "mix", 1000, 2000, correlation=5),  # launched before the recording
        *launched("mix", 6, 900, 3000, 500),  # and before the first step
        event("user_annotation", "ProfilerStep#4", 1000, 400),
        *launched("mix", 10, 1100, 3500, 2500),
        event("kernel", "triton_poi_0", 6000, 500, correlation=11),  # its launch was not recorded
        event("user_annotation", "ProfilerStep#5", 1400, 400),
        *launched("mix.kd", 12, 1500, 6500, 3000),
        event("user_annotation", "ProfilerStep#6", 1800, 10),  # opened by the last step()
        *launched("mix", 13, 1900, 9500, 700),
    ]
    assert figures(trace(events))[:2] == ([3.0], {"mix": 2.75, "triton_poi_0": 0.25})


def test_a_backlog_does_not_hide_a_slow_host(figures):
    events = [event("user_annotation", "ProfilerStep#1", 0, 4000), *launched("mix", 8, 10, 3000, 200)]
    assert figures(trace([event("kernel", "mix", 0, 3000, correlation=7), *events]))[:2] == (
        [4.0],
        {"mix": 0.2},
    )


def test_a_trace_names_the_device_that_ran_wherever_it_lists_it(read, monkeypatch):
    monkeypatch.setattr(recognise, "_BLOCK", 100)
    devices = [{"id": 0, "name": "Display"}, {"id": 1, "name": "Big"}]
    text = json.dumps({"traceEvents": [event("kernel", "mix", 0, 9, device=1)], "deviceProperties": devices})
    assert read(text)[0].measurement.facts["device"] == "Big"


@pytest.mark.parametrize(
    "damage", [{"ph": 7}, {"ph": "B"}, {"cat": ["kernel"]}, {"dur": True}, {"dur": -4}, None]
)
def test_an_event_of_the_wrong_type_is_not_dropped(read, damage):
    with pytest.raises(InputError, match="damaged"):
        read(trace([*GPU_STEPS, damage and GPU_STEPS[4] | damage]))


def test_barriers_are_no_kernels_and_descriptors_no_part_of_a_name(figures):
    header = "Name,Calls,TotalDurationNs\n"
    rows = '"<barrier packet>",9,9000000\n"scan(int) [clone .kd]",1,250000\nscan(int),1,250000\nfold.kd,2,1000000\n'
    assert figures(header + rows)[1] == {"scan(int)": 0.5, "fold": 1.0}


def test_rocprof_launches_count_once_and_rounded_ones_are_refused(figures):
    assert figures("Index,KernelName,BeginNs,EndNs\n0,fold.kd,100,600\n1,fold.kd,900,1400\n")[1] == {
        "fold": 0.001
    }
    header = "Dispatch_Id,Kernel_Name,Counter_Name,Start_Timestamp,End_Timestamp\n"
    assert figures(header + "1,fold,WAVES,0,2000\n1,fold,FETCH,0,2000\n")[1] == {"fold": 0.002}
    with pytest.raises(InputError, match="rounded"):
        figures(header + "1,fold,WAVES,1.61496E+15,1.61496E+15\n")


@pytest.mark.parametrize("gap", [",", "   "])
def test_only_the_kernels_are_read_from_the_reports_of_nsys(figures, gap):
    text = """Processing [a.sqlite] with [nvtx_sum.py]...
Time (%)|Total Time (us)|Instances|Avg (us)|Min (us)|Max (us)|Style|Range
100.0|9000.0|1|9000.0|9000.0|9000.0|PushPop|step

Processing [a.sqlite] with [cuda_gpu_kern_sum.py]...
Time (%)|Total Time (us)|Instances|Avg (us)|Min (us)|Max (us)|Name
100.0|1500.5|2|750.2|700.0|800.5|fold(float *)

Processing [a.sqlite] with [cuda_gpu_mem_time_sum.py]...
Time (%)|Total Time (us)|Count|Avg (us)|Min (us)|Max (us)|Operation
100.0|70.0|1|70.0|70.0|70.0|[CUDA memcpy Host-to-Device]
"""
    assert figures(text.replace("|", gap))[:2] == ([], {"fold(float *)": pytest.approx(1.5005)})


def test_perf_test_gives_the_median_or_says_that_it_has_none(figures):
    mean = "Average inference time cost: 7.5 ms\n"
    assert figures(mean + "P50 Latency: 0.007 s\n") == ([7.0], {}, "")
    assert figures(mean) == ([7.5], {}, "its time is a mean; -s adds the median")


def test_benchmark_app_in_microseconds_and_with_shape_groups(figures):
    lines = ["Latency:", "   Median:  250.00 us", "Latency for each data shape group:", "   Median:  9.00 ms"]
    assert figures("".join(f"[ INFO ] {line}\n" for line in lines))[0] == [0.25]
