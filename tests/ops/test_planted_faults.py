"""Every op of the registry, on seeded problems: its sound output passes, and each planted fault is caught."""

import os
import random
from dataclasses import replace

import faults
import numpy as np
import pytest
import torch

from compare.errors import Unsupported
from compare.ops.gemm.problem import GemmProblem
from compare.ops.problem import Choice, Size, Switch
from compare.ops.registry import OPS, workload_of
from compare.ops.worker.arrays import Arrays
from compare.ops.worker.runner import op_config
from compare.ops.worker.torch_device import torch_arrays
from compare.plugins import resolve

SEEDS = 4 * int(os.environ.get("COMPARE_TEST_EXAMPLES", "1"))
SIZES = (2, 3, 4, 8, 16, 24, 32, 48, 64, 96)  # with a k of 1, torch._int_mm is itself wrong on a CPU
DEVICES = [False, pytest.param(True, marks=pytest.mark.gpu)]


def _tile_zeroed(output, rng):
    spoiled = output.reshape(-1, output.shape[-1]).copy()
    row, column = (rng.integers(max(size - 8, 1)) for size in spoiled.shape)
    spoiled[row : row + 8, column : column + 8] = 0
    return spoiled.reshape(output.shape)


FAULTS = faults.GROSS | faults.FINE | {"a tile zeroed": _tile_zeroed}
WITHIN_8_BITS = ("a row a little off",)  # by a tenth, where the limit is 0.06


@pytest.fixture(autouse=True)
def _few_copies(monkeypatch):
    monkeypatch.setattr(Arrays, "max_copies", 1)
    monkeypatch.setattr(torch_arrays(False), "cache_bytes", 1 << 16)  # which sizes the pools
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


def prepared(problem, on_gpu):
    backend = workload_of(problem.kind).backends["torch"]()
    job = backend.runner_job(problem, op_config(problem, on_gpu, 1))
    runner = resolve(job.runner)(job.config)
    runner.prepare()
    return runner


def drawn(kind, precision, rng, is_plain, on_gpu):
    """A runner on a small problem whose output has rows and columns to spoil."""
    problem_type = workload_of(kind).problem_type
    for _ in range(20_000):
        fields = {"precision": precision}
        for name, axis in problem_type.axes().items():
            if isinstance(axis, Size):
                fields[name] = rng.choice(SIZES if axis.required else (1, *SIZES))
            elif isinstance(axis, Choice | Switch) and not is_plain:
                fields[name] = rng.choice(getattr(axis, "among", (False, True)))
        problem = problem_type(**fields)
        if (
            problem.mistake
            or getattr(problem, "refusal", "")
            or max(problem.flops / 20, problem.least_bytes) > 3e5
        ):
            continue
        try:
            runner = prepared(problem, on_gpu)
        except Unsupported:
            continue
        shape = runner.outputs()[0].shape
        if shape[0] >= 4 and shape[-1] >= 16:
            return runner
    raise AssertionError(f"no small {kind} in {precision} runs")


def passes(runner):
    check = runner.check()
    return not check.fault and max(check.rel_error, check.needs) <= runner.problem.error_floor


def uncaught(runner, rng, names=FAULTS, outputs=1):
    """The faults that pass, each planted in one of the first `outputs` of a sound call."""
    assert passes(runner), runner.problem
    returned = runner.calls[0]()
    sound = returned if runner.allocates else tuple(runner.outputs())
    sound = [each.clone() for each in (sound if isinstance(sound, tuple) else [sound])]
    runner.allocates, missed = True, []
    for position, right in enumerate(sound[:outputs]):
        values = right.cpu().double().numpy()
        for name in names:
            spoiled = torch.from_numpy(FAULTS[name](values, rng).copy()).to(right.device)
            if spoiled.is_floating_point() and spoiled.isfinite().all():
                spoiled = spoiled.to(right.dtype)
            is_unchanged = spoiled.shape == right.shape and torch.allclose(
                spoiled.double(), right.double(), 0, 0
            )
            given = (*sound[:position], spoiled, *sound[position + 1 :])
            runner.calls[0] = lambda given=given: given
            if not is_unchanged and passes(runner):
                missed.append(name)
    return missed


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
@pytest.mark.parametrize("on_gpu", DEVICES)
@pytest.mark.parametrize(
    ("kind", "precision"),
    [(kind, precision) for kind in OPS for precision in workload_of(kind).problem_type.precisions().among],
)
def test_sound_outputs_pass_and_faults_do_not(kind, precision, on_gpu):
    for seed in range(SEEDS):
        # Under its plain options an op has one right answer. Under others, a top-k may choose among equal values.
        runner = drawn(kind, precision, random.Random(f"{precision} {seed}"), seed == 0, on_gpu)
        names = [name for name in FAULTS if runner.problem.error_floor < 0.05 or name not in WITHIN_8_BITS]
        assert not uncaught(runner, np.random.default_rng(seed), names, 1 if seed else None), runner.problem


@pytest.mark.parametrize("on_gpu", DEVICES)
@pytest.mark.parametrize(
    ("precision", "epilogue"), [("bf16", "none"), ("bf16", "gelu"), ("int8", "none"), ("fp32", "gelu-tanh")]
)
def test_a_large_product_is_checked_in_every_block(monkeypatch, precision, epilogue, on_gpu):
    problem = GemmProblem(1, 400, 512, 64, precision, epilogue=epilogue)
    if on_gpu:
        problem = replace(problem, m=4096, n=4096, k=8192)
    monkeypatch.setattr(torch_arrays(on_gpu), "block_values", problem.m * problem.n // 3)
    names = ["columns swapped", "largest zeroed", "a tile zeroed"]
    assert not uncaught(prepared(problem, on_gpu), np.random.default_rng(0), names)


@pytest.mark.parametrize("block_values", [48 * 7, 48 * 70])
def test_a_wrong_value_is_named_by_its_row_in_the_whole_batch(monkeypatch, block_values):
    monkeypatch.setattr(torch_arrays(False), "block_values", block_values)
    runner = prepared(GemmProblem(3, 33, 48, 40, "fp16"), on_gpu=False)
    product = runner.calls[0]
    runner.calls[0] = lambda: (product(), runner.outputs()[0][2, 32, 47].add_(4))
    assert "98" in runner.check().finding and not passes(runner)
