import numpy as np
import pytest

from compare.analysis.alignment import Group
from compare.analysis.group_labels import group_category, node_label
from compare.analysis.results import Analysis, analyse_case
from compare.graphs.table import GRAPHS_FACT, SIDE_FACT, SourceNode
from compare.records import Case, CaseResult, Kernel, Measurement, Profile, Round
from compare.render.kernel_diff import expanded_rows, kernel_diff_rows
from compare.render.terminal import new_console, print_case

LAYERS = 6
FLOPS = 2 * 1000 * 4000 * 500


def onnx_graph():
    return [
        SourceNode(f"{name}{n}", op, f"model.layer.{n}{scope}", "1x8", *cost)
        for n in range(LAYERS)
        for name, op, scope, *cost in (
            ("qk", "MatMul", ".attention", "4x8x8x2", 1024),
            ("soft", "Softmax", ".attention"),
            ("pv", "MatMul", ".attention", "4x8x2x8", 1024),
            ("skip", "Add", ""),
            ("up", "MatMul", ".up", "1000x4000x500", FLOPS),
            ("bias", "Add", ".up"),
            ("again", "Add", ""),
        )
    ]


def layers(*kernels):
    """(name, category, ms, nodes) for one layer, repeated."""
    return [
        Kernel(name, category, "", 1, ms, [f"{node}{n}" for node in nodes.split()])
        for n in range(LAYERS)
        for name, category, ms, nodes in kernels
    ]


def unfused():
    return layers(
        ("MatMul", "gemm", 1, "qk"), ("Softmax", "softmax", 2, "soft"), ("MatMul", "gemm", 1, "pv"),
        ("Add", "pointwise", 0.5, "skip"), ("MatMul", "gemm", 8, "up"), ("Add", "pointwise", 1, "bias"),
        ("Add", "pointwise", 0.5, "again"),
    )  # fmt: skip


def fused():
    return layers(
        ("Attention", "attention", 1.5, "qk soft pv"), ("Add", "pointwise", 0.5, "skip"),
        ("MatMul", "gemm", 8, "up"), ("AddAdd", "pointwise", 0.5, "bias again"),
    )  # fmt: skip


def side(label, kernels, noise=lambda process: 1.0, **facts):
    measurement = Measurement(label, facts={SIDE_FACT: "onnx"} | facts)
    for process in range(3):
        for index in range(2):
            factors = np.broadcast_to(noise(process), len(kernels))
            seen = [
                Kernel(**vars(k) | {"time_ms": k.time_ms * f}) for k, f in zip(kernels, factors, strict=True)
            ]
            measurement.profiles.append(Profile(process, index, seen))
            measurement.rounds.append(Round(process, index, [1.05 * sum(k.time_ms for k in seen)]))
    return measurement


def analysed(*sides, kind="model", design="paired", **graphs):
    tables = {key: {"format": 1, "nodes": nodes} for key, nodes in ({"onnx": onnx_graph()} | graphs).items()}
    facts = {GRAPHS_FACT: tables} if kind == "model" else {}
    return analyse_case(CaseResult(Case("c", kind), list(sides), design=design, facts=facts), 1.0)


def rows(*sides, **options):
    return {group.group: group for group in analysed(*sides, **options).comparisons[0].groups}


def test_groups_are_the_smallest_that_both_sides_agree_on_and_layers_fold():
    found = rows(side("a", unfused()), side("b", fused()))
    assert [(name, row.baseline_ms, row.candidate_ms, row.verdict) for name, row in found.items()][:2] == [
        ("6 x layer.*.attention attention", 24, 9, "faster"),
        ("6 x layer.* Add, 1x8", 9, 3, "faster"),
    ]
    attention = found["6 x layer.*.attention attention"]
    assert (attention.baseline_kernels, attention.candidate_kernels) == (
        ("MatMul", "Softmax"),
        ("Attention",),
    )
    assert [member.nodes for member in attention.members] == [
        (f"qk{n}", f"soft{n}", f"pv{n}") for n in range(6)
    ]
    product = found["6 x layer.*.up MatMul, 1000x4000x500"]
    assert (product.verdict, product.baseline_tflops) == ("same", pytest.approx(0.5))


@pytest.mark.parametrize("table", [kernel_diff_rows, expanded_rows])
def test_both_tables_add_up_to_the_unprofiled_difference(table):
    rng = np.random.default_rng(0)
    case = analysed(*(side(f.__name__, f(), lambda _: rng.uniform(1, 1.3)) for f in (unfused, fused)))
    written = list(table(Analysis(None, [case])))
    assert written[-1]["group"] == "unattributed"
    assert sum(row["diff_ms"] for row in written) == pytest.approx(case.comparisons[0].diff_ms)


def test_one_slow_layer_leaves_its_repeats():
    slow = unfused()
    next(kernel for kernel in slow if kernel.nodes == ["up4"]).time_ms += 8
    top, *rest = rows(side("a", unfused()), side("b", slow)).values()
    assert (top.group, top.nodes, top.verdict) == ("layer.4.up MatMul, 1000x4000x500", ("up4",), "slower")
    assert {row.verdict for row in rest[:-1]} == {"same"}


def test_one_stall_does_not_head_the_table():
    stalled = side("b", fused())
    stalled.profiles[2].kernels[1].time_ms = 500
    assert next(iter(rows(side("a", unfused()), stalled))) == "6 x layer.*.attention attention"


def test_false_alarms_are_controlled_over_the_whole_table():
    """Each process has a pace of its own, and so has each kernel in it; some kernels are far noisier."""
    rng = np.random.default_rng(1)
    graph = [SourceNode(f"n{n}", "Add", output=str(n)) for n in range(30)]
    kernels = [Kernel("Add", "pointwise", "", 1, rng.lognormal(), [node.name]) for node in graph]
    scatter = 0.03 * rng.lognormal(0, 0.5, len(graph))

    def noisy(label, extra_ms=0.0):
        offsets = rng.lognormal(0, 0.03, (3, 1)) * rng.lognormal(0, scatter, (3, len(graph)))
        changed = [Kernel(**vars(kernels[0]) | {"time_ms": kernels[0].time_ms + extra_ms}), *kernels[1:]]
        return side(label, changed, lambda process: offsets[process] * rng.lognormal(0, scatter))

    def verdicts(extra_ms):
        return [row.verdict for row in rows(noisy("a"), noisy("b", extra_ms), onnx=graph).values()]

    assert sum(bool({"faster", "slower"} & set(verdicts(0))) for _ in range(200)) <= 10
    assert all(verdicts(0.1 * sum(kernel.time_ms for kernel in kernels))[0] == "slower" for _ in range(20))


def test_a_program_is_tied_to_the_onnx_file_by_modules():
    program = [
        SourceNode(f"{name}{n}", op, f"wrapper.layer.{n}{scope}", "1x8", "", flops)
        for n in range(LAYERS)
        for name, op, scope, flops in (
            ("sdpa", "scaled_dot_product_attention", ".attention", 2048), ("drop", "dropout", ".dropout", 0),
            ("up", "add", "", 0), ("linear", "linear", ".up", FLOPS), ("skip", "add", "", 0),
        )
    ]  # fmt: skip
    kernels = layers(
        ("flash", "attention", 3, "sdpa"), ("add", "pointwise", 0.25, "up"), ("addmm", "gemm", 4, "linear"),
        ("add", "pointwise", 0.75, "skip"),
    )  # fmt: skip
    program.insert(0, SourceNode("size", "sym_size", "_outside_the_model"))
    torch = side("torch", kernels, graph="program", **{SIDE_FACT: "program"})
    for sides, sign in (((side("ort", unfused()), torch), 1), ((torch, side("ort", unfused())), -1)):
        groups = [group for row in rows(*sides, program=program).values() for group in row.members]
        assert {group.nodes: sign * group.diff_ms for group in groups if group.nodes[0].endswith("3")} == {
            ("qk3", "soft3", "pv3"): -1, ("skip3",): -0.25, ("up3", "bias3"): -5, ("again3",): 0.25,
        }  # fmt: skip


def test_a_convolution_filed_under_its_normalization_still_meets_its_own_kernel():
    exported = [SourceNode(f"Conv{n}", "Conv", f"m.{n}.norm", flops=9) for n in range(LAYERS)]
    program = [
        SourceNode(f"{op}{n}", op, f"m.{n}.{op}", flops=flops)
        for n in range(LAYERS)
        for op, flops in (("conv", 9), ("norm", 0))
    ]
    torch = side(
        "b",
        layers(("conv", "convolution", 2, "conv"), ("bn", "norm", 1, "norm")),
        graph="program",
        **{SIDE_FACT: "p"},
    )
    row, _ = rows(
        side("a", layers(("Conv", "convolution", 1, "Conv"))), torch, onnx=exported, p=program
    ).values()
    assert [(member.baseline_ms, member.candidate_ms) for member in row.members] == [(1, 3)] * LAYERS


def test_nodes_that_an_edit_added_are_one_row():
    edited = onnx_graph()
    edited[3:3] = [SourceNode("sin", "Sin"), SourceNode("cos", "Cos")]
    added = [Kernel(name.title(), "pointwise", "", 1, 3, [name]) for name in ("sin", "cos")]
    candidate = side("b", unfused() + added, **{SIDE_FACT: "edited"})
    top = next(iter(rows(side("a", unfused()), candidate, edited=edited).values()))
    assert (top.nodes, top.baseline_kernels, top.diff_ms) == (("sin", "cos"), (), 6)


def test_a_side_without_nodes_is_matched_by_shape_and_then_category():
    driver = [
        Kernel("gpu::gemm", "gemm", "", 6, 24, shape="1000x4000x500"),
        Kernel("gpu::gemm", "gemm", "", 6, 2, shape="32x8x2"),
        Kernel("add_kernel", "pointwise", "", 18, 5),
    ]
    found = rows(side("ort", unfused()), side("migraphx", driver))
    assert {name: (row.matched_by, row.baseline_ms, row.candidate_ms) for name, row in list(found.items())[:-1]} == {
        "gemm 1000x4000x500": ("shape", 48, 24), "gemm 32x8x2": ("shape", 6, 2), "pointwise": ("category", 12, 5),
        "MatMul": ("name", 6, 0), "Softmax": ("name", 12, 0),
    }  # fmt: skip
    product = found["gemm 1000x4000x500"]
    assert product.nodes == tuple(f"up{n}" for n in range(LAYERS))
    assert (product.baseline_tflops, product.candidate_tflops) == pytest.approx((0.5, 1.0))


def test_logs_pair_by_name_and_list_what_one_side_lacks(capsys):
    def log(label, **times):
        kernels = [
            Kernel(name, "gemm" if "gemm" in name else "other", "", None, ms) for name, ms in times.items()
        ]
        return Measurement(label, rounds=[Round(0, 0, [20])], profiles=[Profile(0, 0, kernels)])

    old, new = (
        log("old", both=1, rocblas_gemm=9, unattributed=2),
        log("new", both=4, **{"[red]ck_gemm\x1b": 5}),
    )
    case = analysed(old, new, kind="log", design="independent")
    groups = case.comparisons[0].groups
    assert [(row.group, row.diff_ms, row.verdict) for row in groups[:-1]] == [
        ("gemm", -4, "undecided"), ("both", 3, "undecided"), ("unattributed #2", -2, "undecided"),
    ]  # fmt: skip
    assert [member.group for member in groups[0].members] == ["rocblas_gemm", "[red]ck_gemm\x1b"]
    print_case(new_console(), case, None)
    lines = capsys.readouterr().out.splitlines()
    assert lines[-3:-1] == ["Only in old: rocblas_gemm, unattributed", "Only in new: [red]ck_gemm\ufffd"]


def test_the_terminal_names_three_groups_before_its_conclusion(capsys):
    doubled = [Kernel(**vars(kernel) | {"time_ms": 2 * kernel.time_ms}) for kernel in unfused()]
    print_case(new_console(), analysed(side("a", unfused()), side("b", doubled)), None)
    lines = capsys.readouterr().out.splitlines()
    named = [line for line in lines if " 6 x " in line]
    assert len(named) == 3
    assert "layer.*.up MatMul, 1000x4000x500" in named[0]
    assert lines[lines.index(named[0]) + 1].endswith("48.0 ms to 96.0 ms, 0.500 to 0.250 TFLOP/s")
    assert lines[-1].startswith("b is slower than a")


def test_a_mask_that_every_layer_computes_again_does_not_join_them():
    kernels = fused()
    for kernel in kernels:
        kernel.nodes += ["mask"] * (kernel.name == "Attention")
    found = rows(side("a", unfused()), side("b", kernels), onnx=[SourceNode("mask", "Mul"), *onnx_graph()])
    assert len(found["6 x layer.*.attention attention"].members) == LAYERS


def test_a_list_of_nodes_fits_a_spreadsheet_and_the_expanded_table_has_them_all():
    graph = [SourceNode(f"{n:0998}", "Add") for n in range(40)]
    kernels = [Kernel("Add", "pointwise", "", 1, 1, [node.name]) for node in graph]
    analysis = Analysis(None, [analysed(side("a", kernels), side("b", kernels), onnx=graph)])
    assert next(kernel_diff_rows(analysis))["nodes"].split("; ")[31:] == [graph[31].name, "and 8 more"]
    assert [row["nodes"] for row in expanded_rows(analysis)][:-1] == [node.name for node in graph]


def test_products_that_one_side_merged_are_not_matched_by_shape():
    apart = [Kernel("blas", "gemm", "", 4, 8, shape="8x8x8")]
    merged = [Kernel("ck", "gemm", "", 1, 2, shape="8x8x8"), Kernel("ck", "gemm", "", 1, 6, shape="8x24x8")]
    row, _ = rows(side("a", apart), side("b", merged), kind="log").values()
    assert (row.group, row.diff_ms, row.baseline_tflops) == ("gemm", 0, row.candidate_tflops)


def test_a_product_that_is_a_sliver_of_its_group_does_not_name_it():
    kernels = [Kernel("MatMul", "gemm", "", 1, 0.02), Kernel("Expand", "memory", "", 1, 50)]
    group = Group("nodes", nodes=[SourceNode("head", "MatMul", "", "1x8", "1x8x8", 128)])
    assert group_category(kernels) == "memory"
    assert node_label([group], kernels, "memory").startswith("Expand beside head MatMul")
