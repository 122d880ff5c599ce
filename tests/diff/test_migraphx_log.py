import gzip

import pytest
from saved_logs import ROWS, perf_log, perf_report

from compare.errors import InputError
from compare.logs.migraphx_log import read_reports
from compare.logs.migraphx_names import classify
from compare.logs.migraphx_report import to_run

KERNELS = {name: time_ms for name, time_ms, _ in ROWS}


def prefixed(prefix):
    return lambda text: "".join(prefix + line for line in text.splitlines(keepends=True))


SAVED_AS = {
    "plain": str,
    "indented": prefixed("    "),
    "quoted": prefixed("> "),
    "github": prefixed("perf\tRun it\t2026-01-02T03:04:05.1234567Z "),
    "jenkins": prefixed("[2026-01-02T03:04:05.123Z] "),
    "docker": prefixed("#12 3.456 "),
    "compose": prefixed("bench-1  | "),
    "grep": prefixed("night.log:"),
    "logger": prefixed("2026-01-02 03:04:05.678901 [INFO] [src/driver/main.cpp:1] "),
    "colour": lambda text: "".join(f"\x1b[1;32m{line}\x1b[0m\n" for line in text.splitlines()),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "double-spaced": lambda text: text.replace("\n", "\r\r\n"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "full-width": lambda text: text.replace("ms, ", "ms\uff0c"),
    "no-break": lambda text: text.replace(" ", "\u00a0"),
    "wrapped": lambda text: text.replace(" = 0.5ms", " =\n0.5ms").replace("Mean:", "\nMean:"),
    "fenced": lambda text: f"error: an unrelated build step\nSee:\n```\n{text}```\nThanks",
    "after-chatter": lambda text: "[ 12%] Building CXX object\n" * 100_000 + text,
}


@pytest.mark.parametrize("saved_as", SAVED_AS)
def test_a_log_reads_the_same_however_it_was_saved(figures, saved_as):
    assert figures(SAVED_AS[saved_as](perf_log())) == ([8.0], KERNELS, "")


def test_old_rows_have_no_counts(read):
    (entry,) = read("Summary:\ngpu::gemm: 2ms, 80%\nload: 5e-01ms, 20%\n\nRate: 500/sec\nTotal time: 2ms\n")
    kernels = entry.measurement.profiles[0].kernels
    assert [(k.name, k.calls, k.time_ms) for k in kernels] == [("gpu::gemm", None, 2), ("load", None, 0.5)]


def test_detailed_names_keep_their_spaces_commas_and_colons(figures):
    name = "gpu::gemm<half_type(2x8x16, 2x8x24:0x24x1)>"
    assert figures(prefixed("12:00 ")(perf_report(rows=[(name, 3.0, 2)])))[1] == {name: 3.0}


def test_a_footer_alone_gives_the_total_and_a_summary_alone_gives_none(figures):
    summary, footer = perf_report().split("\n\n")
    assert figures(footer)[:2] == ([8.0], {})
    totals, kernels, notes = figures(summary)
    assert (totals, kernels) == ([], KERNELS)
    assert "cut off" in notes


def test_no_cut_gives_a_wrong_figure(figures):
    log = perf_log(total=8.25)
    for end in range(log.index("Summary:"), len(log)):
        totals, kernels, notes = figures(log[:end])
        assert totals == ([8.25] if "8.25ms" in log[:end] else [])
        assert totals or "cut off" in notes
        # Before the first whole row, the listing stands in for the Summary.
        assert kernels.items() <= KERNELS.items()


def test_missing_rows_are_noticed(figures):
    assert "rows are missing" in figures(perf_log().replace("gpu::gemm: 6ms / 12 = 0.5ms, 9%", "..."))[2]


def test_a_branch_is_not_counted_twice_and_one_that_never_ran_not_at_all(figures):
    listing = (
        "@0 = ref::dot(?,?) -> float_type, {4, 4}, {4, 1}: -nanms, -nan%\n"
        "@1 = @return(@0)If_if:@0 = ref::dot(?,?) -> float_type, {4, 4}, {4, 1}: 2ms, 40%\n"
    )
    _, kernels, notes = figures(perf_log(rows=[("if", 2.5, 1), ("ref::op", 2.25, 2)], listing=listing))
    assert kernels == {"ref::dot": 2.0, "ref::op": 0.25}
    assert "'if' is left out" in notes


def test_gemms_are_split_by_shape(read):
    listing = (
        "@1 = load[offset=0](@0) -> half_type, {2, 384, 768}, {294912, 768, 1}: 0.001ms, 1%\n"
        "@2 = multibroadcast(@0) -> half_type, {2, 768, 3072}, {0, 3072, 1}: 0.001ms, 1%\n"
        "@3 = gpu::gemm[alpha=1,beta=0](@1,@2,@0) -> half_type, {2, 384, 3072}, {1179648, 3072, 1}: 4ms, 9%\n"
        "@4 = gpu::gemm[alpha=1,beta=0](@2,@1,@0) -> half_type, {2, 9, 9}, {81, 9, 1}: 2ms, 9%\n"
    )
    (entry,) = read(perf_log(rows=[("gpu::gemm", 6.0, 2)], listing=listing))
    assert [(k.shape, k.time_ms) for k in entry.measurement.profiles[0].kernels] == [
        ("768x3072x768", 4),
        ("", 2),
    ]


def test_repeats_are_samples_and_an_unfinished_one_is_left_out(figures):
    totals, kernels, notes = figures(
        perf_log(8) + perf_log(30) + perf_log(9) + perf_log(7).partition("gpu::code")[0]
    )
    assert (totals, kernels) == ([8, 30, 9], KERNELS)
    assert "1 of its 4 runs left out" in notes


@pytest.mark.parametrize(
    "other",
    [
        perf_log(batch=2),
        perf_log(flags="--fp16 --int8"),
        perf_log(audit="MIGRAPHX_ENABLE_CK=1\\ \n"),
        "export MIGRAPHX_ENABLE_CK=1\n" + perf_log(),
        perf_log(rows=[("gpu::code_object::ck_gemm_kernel", 5.0, 12)]),
    ],
)
def test_other_commands_switches_and_providers_are_not_repeats(read, other):
    assert [len(entry.measurement.rounds) for entry in read(perf_log() + other + other)] == [1, 2]


def test_the_old_scripts_summaries(read):
    command = "{} ../build/bin/driver perf /m/bert.onnx --fill1 input_ids --batch 64 --fp16 --int8\n"
    blocks = [("MIGRAPHX_ENABLE_CK=1 MIGRAPHX_USE_LARGE_K=1 ", 7), ("MIGRAPHX_ENABLE_CK=1 ", 8), ("", 9)]
    entries = read(
        "".join(f"{command.format(env)}{perf_report(total, batch=64)}'\n\n" for env, total in blocks)
    )
    assert [(e.variant, e.measurement.rounds[0].samples_ms[0]) for e in entries] == [
        (v.strip(), t) for v, t in blocks
    ]
    assert entries[0].problem == {"model": "bert", "batch": 64, "precision": "int8"}


@pytest.mark.parametrize("flags", ["--input-dim @y 4 8", "--dim-param @sq 384"])
def test_a_misspelt_size_is_pointed_out(figures, flags):
    assert "which the model lacks; it ran with x=1x8" in figures(perf_log(flags=flags))[2]


BANNER = "Running [ MIGraphX Version: 2.15.0.abc ]: migraphx-driver {}\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            BANNER.format("perf a.onnx") + "terminate called\n  what():  Unknown operator: Foo\n",
            "Unknown operator: Foo",
        ),
        (
            "error: Invalid input to '<input file>'\n       Path does not exist: a.onnx\n",
            "Path does not exist: a.onnx",
        ),
        (BANNER.format("perf a.onnx") + "Segmentation fault (core dumped)\n", "Segmentation fault"),
        (BANNER.format("perf a.onnx") + "Compiling ...\n", "ends before any time"),
        (BANNER.format("compile a.onnx"), "times nothing"),
        ("bash: migraphx-driver: command not found\n", "command not found"),
        ("Summary:\nAll went well.\nTotal time: 5ms\n", "no timings that compare can read"),
        ("", "is empty"),
        (b"\x08\x07\x12\x00\x01\x02\x03\x04" * 9, "binary"),
    ],
)
def test_a_file_without_timings_gets_its_cause(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


@pytest.mark.parametrize(
    ("name", "category", "provider"),
    [
        ("gpu::quant_gemm", "gemm", "rocblas"),
        ("gpu::hip_gemm<half_type(2x8, 8x2)>", "gemm", "hipblaslt"),
        ("co::ck_gemm_kernel", "gemm", "ck"),
        ("co::ck_gemm_add_mul_erf_kernel", "gemm", "ck"),
        ("co::ck_gemm_softmax_gemm_kernel", "attention", "ck"),
        ("co::mlir_transpose_reshape_quant_dot_dequantizelinear_add", "gemm", "mlir"),
        ("co::mlir_dot_mul_softmax_dot", "attention", "mlir"),
        ("co::mlir_dot_convert_reduce_max_sub_exp_reduce_sum_div_convert_dot", "attention", "mlir"),
        ("co::mlir_dot_add_dot", "gemm", "mlir"),
        ("co::mlir_convolution_add_relu", "convolution", "mlir"),
        ("gpu::quant_convolution", "convolution", "miopen"),
        ("gpu::int8_gemm_pack_a", "pack", "migraphx"),
        ("co::add_layernorm_mul_add_kernel", "norm", "migraphx"),
        ("co::convert_reduce_max_sub_exp_reduce_sum_div_kernel", "softmax", "migraphx"),
        ("co::convert_add_kernel", "pointwise", "migraphx"),
        ("co::quantizelinear_kernel", "quantize", "migraphx"),
        ("co::contiguous_kernel", "memory", "migraphx"),
        ("hip::copy_to_gpu", "memory", "hip"),
        ("hip::hip_copy_literal", "overhead", "host"),
        ("reshape_lazy", "overhead", "host"),
        ("ref::op", "other", "ref"),
    ],
)
def test_names(name, category, provider):
    assert classify(name.replace("co::", "gpu::code_object::")) == (category, provider)


def test_summaries_without_headings_do_not_merge(read):
    row = "gpu::{}: {}ms / 2 = 1ms, 50%\n".format
    before, after = row("gemm", 6) + row("pooling", 2), row("mlir_dot", 5) + row("pooling", 3)
    found = [entry.measurement.profiles[0].kernels for entry in read(f"old:\n{before}new:\n{after}")]
    assert [[kernel.time_ms for kernel in kernels] for kernels in found] == [[6, 2], [5, 3]]


def test_debug_symbols_tie_each_kernel_to_its_onnx_nodes():
    gemm = "gpu::code_object[code_object=64,symbol_name=mlir_dot_add,global=64,](x,@1) -> half_type, {4, 8}, {8, 1}"
    log = f"""x = @param:x -> half_type, {{4, 8}}, {{8, 1}}: 0.001ms, 1%
@1 = @literal{{ ... }} -> half_type, {{8, 8}}, {{8, 1}} # /0/MatMul, /1/MatMul: 0.001ms, 1%
@2 = {gemm} # /0/Add, /0/MatMul: 1ms, 25%
@3 = {gemm} # /1/Add, odd -> name: 3ms, 75%
@4 = @return(@3) # @output_0:y
Summary:
gpu::code_object::mlir_dot_add: 4ms / 2 = 2ms, 99%
@literal: 0.001ms / 1 = 0.001ms, 1%
@param: 0.001ms / 1 = 0.001ms, 1%

Total time: 3.9ms
"""
    (report,) = read_reports(log)
    assert [(k.time_ms, k.nodes, k.shape) for k in to_run(report).kernels] == [
        (1, ["/0/Add", "/0/MatMul"], "4x8x8"),
        (3, ["/1/Add", "odd -> name"], "4x8x8"),
        (0.001, [], ""),
        (0.001, [], ""),
    ]
