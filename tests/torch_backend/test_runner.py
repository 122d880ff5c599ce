"""The runner on small programs, in this process. Without a GPU, Triton's interpreter runs our kernels."""

import math
from collections import Counter
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from closeness import relative_error
from torch import nn
from torch.nn import functional

from compare.backends.torch.backend import TorchBackend, read_winners
from compare.backends.torch.worker.runner import TorchRunner
from compare.errors import Unsupported
from compare.measure.spec import parse_spec
from compare.model.problem import ModelOptions, ModelProblem
from compare.model.program_model import ProgramModel
from compare.ops.tuned import backend as tuned_backend

DEFAULTS = dict.fromkeys(("device", "max_k", "rule", "winners", "gelu", "blas", "threads")) | {
    "graph": True,
    "autotune": False,
    "checks": [],
    "keep_float": [],
}
LIMITS = {"fp32": 1e-5, "fp16": 5e-3, "bf16": 4e-2, "int8": 4e-2}


class Encoder(nn.Module):
    """Post-norm, with the boolean mask that transformers builds under export."""

    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(32, 32, bias=index != 1) for index in range(4))
        self.up, self.down, self.head = nn.Linear(32, 64), nn.Linear(64, 32), nn.Linear(32, 3)
        self.first, self.second, self.last = (nn.LayerNorm(32) for _ in range(3))
        self.positions = nn.Parameter(torch.randn(1, 8, 32))
        self.dropout = nn.Dropout()

    def forward(self, x, mask):
        x = self.dropout(self.first(x + self.positions))
        q, k, v = (layer(x).view(x.shape[0], 8, 2, 16).transpose(1, 2) for layer in (self.q, self.k, self.v))
        keep = mask.bool()[:, None, None, :].expand(-1, 1, 8, 8)
        mixed = functional.scaled_dot_product_attention(q, k, v, keep).transpose(1, 2).reshape(x.shape)
        x = self.second(self.out(mixed) + x)
        x = self.last(self.down(functional.gelu(self.up(x))) + x)
        return x, self.head(x[:, 0])


class Decoder(nn.Module):
    """Pre-norm, with GPT-2's form of linear layer, a constant causal mask and a write into a new tensor."""

    def __init__(self):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.randn(32, 32) / 6), nn.Parameter(torch.randn(32))
        self.norm, self.chain = (
            nn.LayerNorm(32),
            nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 32)),
        )

    def forward(self, x, mask):
        causal = torch.zeros(8, 8).masked_fill(
            torch.ones(8, 8).triu(1).bool(), torch.finfo(torch.float32).min
        )
        heads = torch.addmm(self.bias, x.reshape(-1, 32), self.weight).view(-1, 1, 8, 32)
        x = x + functional.scaled_dot_product_attention(heads, heads, heads, causal)[:, 0]
        total = torch.zeros(2, 32)
        total[0].add_(x[0, 0])
        return (x + self.chain(self.norm(x)) @ self.weight + total.sum(0) * mask[..., None],)


class Gpt(nn.Module):
    """With GELU spelled out, and a sequence that is long enough for our attention."""

    def __init__(self):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.randn(32, 32) / 6), nn.Parameter(torch.randn(32))

    def forward(self, x, mask):
        x = torch.addmm(self.bias, x.reshape(-1, 32), self.weight).view(-1, 16, 16)
        x = 0.5 * x * (1.0 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * torch.pow(x, 3.0))))
        keep = mask.bool().repeat(1, 2)[:, None, None, :]
        return (functional.scaled_dot_product_attention(*[x[:, None]] * 3, keep),)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder, found = tmp_path_factory.mktemp("programs"), {}
    torch.manual_seed(0)
    x, mask = torch.randn(3, 8, 32), (torch.arange(8) < torch.tensor([[8], [2], [5]])).long()
    np.savez(folder / "inputs.npz", x=x.numpy(), mask=mask.numpy())
    for kind in (Encoder, Decoder, Gpt):
        model, batch = kind().eval(), torch.export.Dim("batch")
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.add_(torch.randn_like(parameter) / 10)
            expected = [output.numpy() for output in model(x, mask)]
        program = torch.export.export(model, (x[:2], mask[:2]), dynamic_shapes=({0: batch}, {0: batch}))
        torch.export.save(program, folder / f"{kind.__name__}.pt2")
        found[kind] = (
            {"program": str(folder / f"{kind.__name__}.pt2"), "inputs": str(folder / "inputs.npz")},
            expected,
        )
    return found


@pytest.fixture
def build(programs):
    def build(kind, preset, precision, fuse=False, **keys):
        if preset == "triton":
            pytest.importorskip("triton")
        runner = TorchRunner(
            DEFAULTS | programs[kind][0] | {"preset": preset, "precision": precision, "fuse": fuse} | keys
        )
        runner.prepare()
        return runner

    return build


def calls(runner):
    nodes = runner._module.graph.nodes
    return Counter(node.target.__name__.partition(".")[0] for node in nodes if node.op == "call_function")


@pytest.mark.parametrize("kind", [Encoder, Decoder, Gpt])
@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize(
    ("preset", "fuse"),
    [("eager", False), ("vendor", False), ("vendor", True), ("triton", False), ("triton", True)],
)
def test_every_preset_computes_the_model_however_often_it_runs(
    build, programs, kind, precision, preset, fuse
):
    runner = build(kind, preset, precision, fuse)
    runner.run(0)
    for output, expected in zip(runner.infer(runner.inputs), programs[kind][1], strict=True):
        assert relative_error(output, expected) < LIMITS[precision]


@pytest.mark.parametrize("precision", ["bf16", "int8"])
@pytest.mark.parametrize(("preset", "keys"), [("triton", {}), ("triton", {"max_k": 32}), ("compile", {})])
@pytest.mark.gpu
def test_on_a_gpu_the_profile_proves_the_provider(build, programs, precision, preset, keys):
    runner = build(Encoder, preset, precision, fuse=preset == "triton", **keys)
    assert relative_error(runner.infer(runner.inputs)[0], programs[Encoder][1][0]) < LIMITS[precision]
    runner.start_profiling()
    gemms = [kernel for kernel in runner.profile(2) if kernel.category == "gemm"]
    assert gemms
    if preset == "triton":
        assert all(kernel.nodes and kernel.shape for kernel in gemms)
        assert {kernel.shape for kernel in gemms if kernel.provider != "triton"} == (
            {"24x32x64"} if keys else set()
        )


def test_triton_leaves_no_separate_linear_activation_add_or_norm(build):
    runner = build(Encoder, "triton", "int8", fuse=True)
    found = calls(runner)
    assert (found["triton_linear"], found["triton_quantized_linear"]) == (4, 1)
    assert (found["add_layer_norm"], found["quantize"]) == (3, 1)
    assert not found.keys() & {"linear", "vendor_linear", "gelu", "add", "layer_norm", "dropout"}
    assert runner.describe().facts["int8_gemms"] == 6  # all but the head, whose n is 3


def test_triton_takes_in_a_spelled_out_gelu_and_runs_its_own_attention(build):
    found = calls(build(Gpt, "triton", "fp16", fuse=True))
    assert (found["triton_linear"], found["attention"]) == (1, 1)
    assert not found.keys() & {"tanh", "pow", "gelu", "scaled_dot_product_attention"}


def test_a_tuned_file_gives_each_layer_its_winner(build, programs, tmp_path, monkeypatch):
    monkeypatch.setattr(tuned_backend, "arch_of", lambda *_: "H")
    tiles = "16x64x256B-pointers-4w-3s"
    (tmp_path / "gemms.csv").write_text(
        "arch;b;m;n;k;precision;layout;epilogue;sol_type;sol_id;time_us\n"
        f"H;1;24;96;32;FP16;best;bias;triton;{tiles};2\n"
        "H;1;24;64;32;fp16;nt;gelu-tanh;torch;default;2\n"
        "H;1;24;32;64;fp16;nn;bias;torch;default;2\n"
        "other;1;24;32;32;fp16;best;bias;torch;default;2\n"
    )
    winners, _ = read_winners(str(tmp_path / "gemms.csv"), parse_spec("torch", (), {}), None)
    runner = build(Encoder, "triton", "fp16", fuse=True, winners=winners)
    ours = [node for node in runner._module.graph.nodes if "triton_linear" in str(node.target)]
    assert [node.args[5] for node in ours] == [tiles, None, None, None]
    assert "4 of 7 linear layers follow the tuned file" in runner.describe().notes
    assert relative_error(runner.infer(runner.inputs)[0], programs[Encoder][1][0]) < LIMITS["fp16"]
    with pytest.raises(Unsupported, match="no row for any linear layer"):
        build(Encoder, "triton", "int8", fuse=True, winners=winners)


def test_a_tuned_file_is_read_once_for_all_of_a_sides_jobs(tmp_path, monkeypatch):
    reader = Mock(return_value=({"1x2x3 fp16 none": None}, ""))
    monkeypatch.setattr("compare.backends.torch.backend.read_winners", reader)
    monkeypatch.setattr(TorchBackend, "uses_gpu", lambda *_: True)
    (tmp_path / "gemms.csv").touch()
    spec = parse_spec(f"torch:triton,tuned={tmp_path}/gemms.csv", TorchBackend.presets, TorchBackend.keys)
    backend, machine = TorchBackend(), Mock(cores=1)
    problem = Mock(precision="fp16", model=Mock(stored_precision="fp32"), runner_config=dict)
    backend.validate(spec, [spec], machine)
    jobs = [backend.job(spec, problem, Mock(machine=machine)) for _ in range(2)]
    assert [job.config["winners"] for job in jobs] == [{"1x2x3 fp16 none": None}] * 2
    assert reader.call_count == 1


def test_the_vendor_keeps_separate_pointwise_kernels_and_merges_q_k_and_v(build):
    found = calls(build(Encoder, "vendor", "fp32"))
    assert (found["vendor_linear"], found["gelu"], found["add"], found["layer_norm"]) == (5, 1, 3, 3)
    assert calls(build(Encoder, "eager", "fp32"))["vendor_linear"] == 7


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_max_k_leaves_larger_k_to_the_vendor(build, programs, precision):
    runner = build(Encoder, "triton", precision, fuse=True, max_k=32)
    found = calls(runner)
    ours = found["triton_linear"] + found["triton_quantized_linear"]
    assert (ours, found["vendor_linear"] + found["vendor_int8_product"]) == (4, 1)
    assert relative_error(runner.infer(runner.inputs)[0], programs[Encoder][1][0]) < LIMITS[precision]


@pytest.mark.parametrize(("triton_is_candidate", "on_triton"), [(True, 4), (False, 1)])
def test_a_rule_divides_the_gemms(build, triton_is_candidate, on_triton):
    rule = {"feature": "k", "threshold": 32, "at_most": "candidate", "above": "baseline"}
    runner = build(Encoder, "triton", "fp16", fuse=True, rule=rule, triton_is_candidate=triton_is_candidate)
    assert calls(runner)["triton_linear"] == on_triton


@pytest.mark.parametrize(
    ("precision", "gelu", "named"), [("fp16", None, True), ("fp16", "exact", False), ("fp32", None, False)]
)
def test_an_approximate_gelu_is_named(build, precision, gelu, named):
    notes = build(Encoder, "triton", precision, fuse=True, gelu=gelu).describe().notes
    assert any("GELU is approximated" in note for note in notes) == named


def test_a_constant_causal_mask_becomes_the_flag(build):
    nodes = build(Decoder, "vendor", "fp32")._module.graph.nodes
    (attention,) = (node for node in nodes if "scaled_dot" in str(node.target))
    assert attention.kwargs["is_causal"] and attention.kwargs["attn_mask"] is None


def test_the_profile_ties_kernels_to_the_programs_nodes(build):
    runner = build(Encoder, "vendor", "fp32", device="cpu")
    runner.start_profiling()
    kernels = runner.profile(1)
    gemms = [kernel for kernel in kernels if kernel.category == "gemm"]
    assert (gemms[0].nodes, gemms[0].shape) == (["linear", "linear_1", "linear_2"], "24x96x32")
    assert {"attention", "norm", "pointwise"} <= {kernel.category for kernel in kernels}


def test_another_input_shape_is_refused(build, tmp_path):
    np.savez(tmp_path / "long.npz", x=np.ones((3, 9, 32), np.float32), mask=np.ones((3, 9), np.int64))
    with pytest.raises(Unsupported, match=r"\[3, 8, 32\], not \[3, 9, 32\]"):
        build(Encoder, "vendor", "fp32", inputs=str(tmp_path / "long.npz"))


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_no_step_that_a_rewrite_adds_lacks_source_nodes(build, precision):
    runner = build(Encoder, "vendor", precision, device="cpu")
    runner.start_profiling()
    assert [kernel.name for kernel in runner.profile(1) if not kernel.nodes] == []


def test_compiling_on_a_cpu_is_done_before_any_call_is_timed(build, monkeypatch):
    ran = []
    monkeypatch.setattr(torch, "compile", lambda module, **_: lambda *inputs: ran.append(inputs))
    build(Encoder, "compile", "fp32", device="cpu")
    assert len(ran) == 1


@pytest.fixture
def half_program(tmp_path):
    layers, x = nn.Sequential(nn.Linear(32, 32), nn.ReLU()).half(), torch.randn(4, 32).half()
    torch.export.save(torch.export.export(layers, (x,)), tmp_path / "half.pt2")
    np.savez(tmp_path / "half.npz", x=x.numpy())
    files = {"program": str(tmp_path / "half.pt2"), "inputs": str(tmp_path / "half.npz")}
    return files, layers(x).detach().numpy()


def test_a_program_saved_in_fp16_gives_its_linear_layers_to_triton(build, half_program):
    runner = build(Encoder, "triton", "fp16", fuse=True, **half_program[0])
    assert calls(runner) == {"triton_linear": 1}
    assert relative_error(runner.infer(runner.inputs)[0], half_program[1]) < LIMITS["fp16"]


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_a_program_saved_in_fp16_is_not_timed_under_another_precision(half_program, precision):
    model = ProgramModel(Path(half_program[0]["program"]), ModelOptions())
    spec = parse_spec("torch", TorchBackend.presets, TorchBackend.keys)
    with pytest.raises(Unsupported, match="already in fp16"):
        TorchBackend().job(spec, ModelProblem(model, None, precision, None, []), None)


def test_a_program_with_an_upper_case_suffix(build, half_program, tmp_path):
    files = half_program[0] | {"program": str((tmp_path / "half.pt2").rename(tmp_path / "HALF.PT2"))}
    assert calls(build(Encoder, "vendor", "fp16", **files))["vendor_linear"] == 1


@pytest.mark.parametrize("kind", [Encoder, Decoder])
@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_nodes_kept_in_float_err_less(build, programs, kind, precision):
    names = [node.name for node in torch.export.load(programs[kind][0]["program"]).graph.nodes]
    errors = []
    for kept in ([], names[::2], names[1::2], names):
        runner = build(kind, "vendor", precision, True, keep_float=kept)
        errors.append(relative_error(runner.infer(runner.inputs)[0], programs[kind][1][0]))
    assert errors[-1] < errors[0] / 2
    assert max(errors) < LIMITS[precision]
