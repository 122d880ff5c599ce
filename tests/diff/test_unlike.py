"""Runs that did other work get no verdict. The figures are made up."""

import json

import pytest

from compare.analysis.results import analyse_case
from compare.diff.pairing import pair_files


@pytest.fixture
def judge(read):
    """The verdict on four repeats a side, and what is unlike."""

    def judge(baseline, candidate, repeats=4):
        (result,) = pair_files("ab", [read(baseline * repeats), read(candidate * repeats)])
        clauses = [clause for side in result.measurements for clause in side.unlike]
        return analyse_case(result, 1.0).comparisons[0].verdict, " | ".join(clauses)

    return judge


def trtexec(time_ms, flags="", line=""):
    return (
        f"&&&& RUNNING TensorRT.trtexec [TensorRT v100100] # trtexec --onnx=net.onnx {flags}\n[I] {line}\n"
        f"[I] GPU Compute Time: min = 0.1 ms, max = 99 ms, mean = 9 ms, median = {time_ms} ms\n"
    )


def bench(time_us, flags="", device="MI-A gfx942", precision="f16_r", before=""):
    return (
        f"hipblaslt-bench -m 4000 -n 5000 -k 5000 {flags}\nDevice ID 0 : {device}\n{before}\n"
        f"transA,transB,m,n,k,a_type,hipblaslt-Gflops,us\nT,N,4000,5000,5000,{precision},{2e8 / time_us},{time_us}\n"
    )


def openvino(time_ms, sizes="1,8", device="CPU", requests=1):
    listed = (
        "[ INFO ] Model inputs:\n[ INFO ]     x (node: x) : f32 / [N,C] / [{}]\n[ INFO ] Model outputs:\n"
    )
    return (
        f"[Step 1/11] Parsing and validating input arguments\n{listed.format('?,8')}{listed.format(sizes)}"
        f"[Step 10/11] Measuring performance (Start inference asynchronously, {requests} inference requests)\n"
        f"[ INFO ] Execution Devices:['{device}']\n[ INFO ] Latency:\n[ INFO ]    Median:  {time_ms} ms\n"
    )


def perf_test(time_ms, flags="", line=""):
    return (
        f"onnxruntime_perf_test -e cuda {flags} net.onnx\n{line}\nAverage inference time cost: {time_ms} ms\n"
    )


SIZED = trtexec(8, "--shapes='in:0':4x64,mask:4x64")


@pytest.mark.parametrize(
    ("baseline", "candidate", "clause"),
    [
        (SIZED, trtexec(4, "--shapes=mask:4x64,'in:0':4x64 --fp16"), ""),
        (SIZED, trtexec(4, "--shapes='in:0':2x64"), "its input in:0 (2x64) is not the baseline's (4x64)"),
        (SIZED, trtexec(4, line="Input binding for mask with dimensions 1x64 is created."), "mask (1x64)"),
        (
            SIZED,
            trtexec(
                4, line="Shape missing for input with dynamic shape: maskAutomatically setting shape to: 1x1"
            ),
            "mask (1x1)",
        ),
        (trtexec(8, "--infStreams=4"), trtexec(4), "in flight (1) is not the baseline's (4)"),
        (bench(800), bench(400, "--rotating 0"), ""),
        (
            bench(800, "--rotating 512"),
            bench(400),
            "cache mode (warm) is not the baseline's (rotated 512 MB)",
        ),
        (bench(800, before="Rotating buffer 256 MiB. Needed Size: 9 MiB."), bench(400), "(rotated 256 MB)"),
        (bench(800), bench(400, device="MI-B gfx942"), "its GPU (MI-B) is not the baseline's (MI-A)"),
        (bench(800), bench(400, device="AMD Radeon Graphics gfx942"), ""),
        (bench(800), bench(100), "2,000 TFLOP/s is beyond this GPU (gfx942)"),
        (bench(800, precision="f8_r"), bench(100, precision="f8_r"), ""),
        (openvino(8), openvino(4), ""),
        (openvino(8), openvino(4, "2,8"), "its input x (2x8) is not the baseline's (1x8)"),
        (openvino(8), openvino(4, device="GPU.0"), "its device (GPU.0) is not the baseline's (CPU)"),
        (openvino(8, requests=4), openvino(4), "in flight (1)"),
        (perf_test(8, "-f batch:4"), perf_test(4, "-f batch:1"), "its input batch (1)"),
        (
            perf_test(8, line="Failed to create CUDAExecutionProvider."),
            perf_test(4),
            "only the baseline ran all",
        ),
    ],
)
def test_only_like_runs_get_a_verdict(judge, baseline, candidate, clause):
    verdict, found = judge(baseline, candidate)
    assert (verdict, bool(found)) == (("undecided", True) if clause else ("faster", False))
    assert clause in found


def profile(scan_provider):
    nodes = [("Conv", "ROCM", 0, 250), ("Shape", "CPU", 250, 10), ("CumSum", scan_provider, 260, 700)]
    events = [
        {
            "cat": "Node",
            "name": f"{op}_kernel_time",
            "ts": ts,
            "dur": dur,
            "args": {"op_name": op, "provider": where},
        }
        for op, where, ts, dur in nodes
    ]
    return json.dumps([*events, {"cat": "Session", "name": "model_run", "dur": 1000}] * 2)


def test_work_that_fell_back_to_the_cpu(judge, read):
    (result,) = pair_files("ab", [read(profile("CPU")), read(profile("CPU"))])
    assert "CumSum, Shape fell back to the CPU and took 71.0% of the time" in result.measurements[0].notes
    assert result.measurements[1].unlike == []
    assert judge(profile("ROCM"), profile("CPU"), repeats=1)[1] == "only it ran CumSum on the CPU"


def test_another_provider_may_be_another_kind_of_device(judge):
    verdict, unlike = judge(perf_test(9).replace("-e cuda", "-e cpu"), perf_test(3))
    assert verdict == "undecided" and "kind of device (gpu)" in unlike


def test_openvinos_precision_is_read(read):
    hinted = "[ INFO ]   INFERENCE_PRECISION_HINT: <Type: '{}'>\n[Step 10".format
    logs = [read(openvino(2).replace("[Step 10", hinted(name))) for name in ("float32", "bfloat16")]
    (result,) = pair_files("ab", logs)
    assert result.measurements[1].variations == ["its precision (bf16) is not the baseline's (fp32)"]
