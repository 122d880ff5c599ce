"""The two ops' references against formulas written out here, their providers, and their shapes from a model."""

import csv
import json
import math
from itertools import product

import numpy as np
import onnx
import pytest
from ort_models import normal, parse

from compare.ops.attention.problem import AttentionProblem
from compare.ops.attention.worker.operands import Heads
from compare.ops.conv.problem import ConvProblem
from compare.ops.conv.worker.operands import Images
from compare.ops.worker.arrays import Arrays

SMALL_ATTENTION = "attention --batch 3 --heads 4 --kv-heads 2 --seq 1,9 --kv-seq 9,14 --head-size 16"
SMALL_CONV = "conv --in-channels 8 --out-channels 16 --height 9 --stride 1,2 --groups 1,4 --bias"


def passes(operands, problem, output):
    check = operands.judge(output.astype(np.float32))
    return not check.fault and max(check.rel_error, check.needs) <= problem.error_floor


def test_attention_is_judged_on_its_masks_and_its_shared_heads():
    problem = AttentionProblem(2, 4, 2, 5, 7, 8, causal=True, padded=True)
    operands = Heads(Arrays(), problem, 1)
    q, k, v = operands.inputs(0).values()

    def attended(lengths=(5, 3), shift=2, key_head=lambda head: head // 2):
        out, pairs = np.zeros(q.shape), 0
        for b, h, i in product(*map(range, q.shape[:3])):
            seen = min(lengths[b], i + shift + 1)
            weights = np.exp(k[b, key_head(h), :seen] @ q[b, h, i] / math.sqrt(8))
            out[b, h, i], pairs = weights @ v[b, key_head(h), :seen] / weights.sum(), pairs + seen
        return out, pairs

    right, pairs = attended(lengths=(5, 7))
    assert passes(operands, problem, right)
    assert problem.flops == 4 * 8 * pairs
    mistakes = {"lengths": (7, 7)}, {"shift": 0}, {"shift": 3}, {"key_head": lambda head: head % 2}
    assert not any(passes(operands, problem, attended(**{"lengths": (5, 7)} | each)[0]) for each in mistakes)


def test_a_convolution_is_judged_on_its_padding_groups_and_bias():
    problem = ConvProblem(2, 4, 6, 7, 5, 3, stride=2, dilation=2, groups=2, layout="nhwc", bias=True)
    operands = Images(Arrays(), problem, 1)
    x, w, bias = operands.inputs(0).values()

    def convolved(mode="constant", bias=bias, group_of=lambda channel: channel // 3):
        padded, out = np.pad(x, [(0, 0), (0, 0), (2, 2), (2, 2)], mode), np.zeros((2, 6, 4, 3))
        for n, c, i, j in product(*map(range, out.shape)):
            patch = padded[n, 2 * group_of(c) :, 2 * i :: 2, 2 * j :: 2][:2, :3, :3]
            out[n, c, i, j] = (patch * w[c]).sum() + bias[c]
        return out

    assert passes(operands, problem, convolved())
    mistakes = {"mode": "edge"}, {"bias": 0 * bias}, {"group_of": lambda channel: channel % 2}
    assert not any(passes(operands, problem, convolved(**each)) for each in mistakes)


@pytest.mark.parametrize(
    ("command", "operators"),
    [
        (
            f"{SMALL_ATTENTION} --causal --padded --layout bshd --layout bhsd -b torch:math,device=cpu -b ort",
            {"aten::_scaled_dot_product_attention_math", "Attention"},
        ),
        (f"{SMALL_CONV} --layout nchw --layout nhwc -b torch,device=cpu -b ort", {"Conv"}),
    ],
    ids=["attention", "conv"],
)
def test_every_provider_is_checked_and_names_what_it_ran(cli, tmp_path, read_csv, command, operators):
    cli(*command.split(), "--budget", 0.01, "--out", "run")
    rows = read_csv(tmp_path / "run/summary.csv")
    assert len(rows) == 16
    assert {(row["status"], row["checked"]) for row in rows} == {("ok", "checked")}
    assert all(row["kernel"] and float(row["floor_ms"]) > 0 for row in rows)
    assert operators <= {row["kernel"] for row in rows}


@pytest.mark.gpu
@pytest.mark.parametrize(
    "command",
    [
        "attention --seq 1,256 --kv-seq 256 --kv-heads 4 --causal -b torch:flash -b torch:efficient -b torch:cudnn",
        f"{SMALL_CONV} --layout nchw --layout nhwc",
    ],
)
def test_on_a_gpu(cli, tmp_path, read_csv, command):
    cli(*command.split(), "--budget", 0.02, "--out", "run")
    rows = [row for row in read_csv(tmp_path / "run/summary.csv") if row["status"] != "skipped"]
    assert len(rows) >= 4
    assert all(row["checked"] == "checked" and row["kernel"] for row in rows)


def planned(cli, *words):
    return list(csv.DictReader(cli(*words, "-b", "ort", "--dry-run").stdout.splitlines()))


def test_attention_shapes_of_both_phases_come_from_a_config(cli, tmp_path):
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 8, "num_key_value_heads": 2}
    config = {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "num_hidden_layers": 3,
        "vocab_size": 99,
    }
    (tmp_path / "config.json").write_text(json.dumps(config | sizes))
    rows = planned(cli, "attention", "--from-model", "config.json", "--context", 64)
    columns = "heads", "kv_heads", "seq", "kv_seq", "head_size", "count"
    assert [[int(row[name]) for name in columns] for row in rows] == [
        [8, 2, 64, 64, 32, 3],
        [8, 2, 1, 64, 32, 3],
    ]


def test_shapes_come_from_an_onnx_graph(cli, tmp_path):
    text = """g (float[1, 4, 8, 8] x) => (float[1, 6, 4, 4] y) {
        c = Conv<strides = [2, 2], pads = [1, 1, 1, 1], group = 2>(x, w)
        t = Transpose<perm = [0, 1, 3, 2]>(c) s = MatMul(c, t) p = Softmax(s) y = MatMul(p, c) }"""
    onnx.save(parse(text, w=normal(6, 2, 3, 3)), tmp_path / "net.onnx")
    (conv,), (attention,) = (planned(cli, op, "--from-model", "net.onnx") for op in ("conv", "attention"))
    assert [conv[name] for name in ("in_channels", "out_channels", "height", "stride", "groups")] == list(
        "46822"
    )
    assert [attention[name] for name in ("batch", "heads", "seq", "kv_seq", "head_size")] == list("16444")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("attention --heads 6 --kv-heads 4", "Make --heads a multiple of --kv-heads"),
        ("attention --seq 8 --kv-seq 4 --causal", "Raise --kv-seq"),
        ("conv --in-channels 6 --out-channels 8 --groups 4", "Make --groups divide both"),
    ],
)
def test_sizes_that_do_not_fit_together(cli, command, message):
    assert message in cli(*command.split(), "--dry-run", status=2).stderr
