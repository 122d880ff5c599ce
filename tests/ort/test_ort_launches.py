"""What ties a GPU's kernels to ONNX Runtime's nodes, and what a provider's switches mean. The times are made up."""

from compare.backends.ort.compiling import record_precision
from compare.backends.ort.worker.launches import tie_to_nodes
from compare.backends.ort.worker.session import Settings
from compare.measure.backend import Job
from compare.worker.gpu_events import DeviceEvent, tied_by_order

BEGAN_NS = 5_000_000


def test_a_launch_belongs_to_the_innermost_node_that_was_running():
    spans = {"loop": (10, 100), "body": (20, 30), "head": (200, 10)}
    profile = [
        {"cat": "Node", "name": f"{name}_kernel_time", "ts": ts, "dur": dur}
        for name, (ts, dur) in spans.items()
    ]
    launches = [DeviceEvent("k", 1, launched_ns=BEGAN_NS + 1000 * us) for us in (211, 5, 25, 70, 150)]
    assert [each.scope for each in tie_to_nodes(launches, profile, BEGAN_NS)] == [
        "head",
        "",
        "body",
        "loop",
        "",
    ]


def test_a_replay_is_tied_only_if_it_shows_the_same_kernels():
    launches = [DeviceEvent("gemm", 9, "up"), DeviceEvent("Memset (Device)", 9, "mask")]
    replay = [DeviceEvent("gemm", 1), DeviceEvent("memset32", 2)]
    assert [(each.scope, each.time_ms) for each in tied_by_order(launches, replay * 2, 2)] == [
        ("up", 1),
        ("mask", 2),
    ] * 2
    assert tied_by_order(launches, replay, 2) == tied_by_order(launches, replay[::-1], 1) == []


def test_a_providers_own_switch_sets_the_precision_that_it_is_judged_in():
    settings = Settings("tensorrt", {"trt_fp16_enable": "1"})
    lowered, left = Job("runner", {}), Job("runner", {})
    record_precision(lowered, settings, "fp32")
    record_precision(left, settings, "int8")
    assert (lowered.facts["precision"], lowered.error_floor) == ("fp16", 0.03)
    assert not left.facts and not left.notes
