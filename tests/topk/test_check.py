from dataclasses import replace

import numpy as np
import pytest
import torch

from compare.ops.topk.problem import DATA_KINDS, TopkProblem
from compare.ops.topk.worker.check import judge
from compare.ops.topk.worker.inputs import Inputs, ladder, shared_inputs
from compare.ops.topk.worker.torch_inputs import TorchInputs
from compare.ops.worker.arrays import numpy_arrays
from compare.ops.worker.torch_device import TorchArrays

PROBLEM = TopkProblem(3, 500, 8)


@pytest.fixture(params=["numpy", "torch", pytest.param("gpu", marks=pytest.mark.gpu)])
def inputs_of(request):
    kind = Inputs if request.param == "numpy" else TorchInputs
    arrays = numpy_arrays() if kind is Inputs else TorchArrays(request.param == "gpu")
    return lambda problem: shared_inputs(kind, arrays, problem, 2)


def answer(inputs, problem):
    x = inputs.copies[0]
    result = torch.topk(torch.as_tensor(x), problem.k, largest=problem.largest)
    return [part.numpy() if isinstance(x, np.ndarray) else part for part in result]


@pytest.mark.parametrize("data", DATA_KINDS)
@pytest.mark.parametrize("largest", [True, False])
def test_a_right_answer_passes(inputs_of, data, largest):
    problem = replace(PROBLEM, data=data, largest=largest, sorted=True, precision="fp16")
    inputs = inputs_of(problem)
    check = judge(inputs, problem, *answer(inputs, problem))
    assert (check.fault, check.rel_error) == ("", 0)


def test_any_of_equal_values_may_be_chosen_but_only_once(inputs_of):
    problem = replace(PROBLEM, data="equal")
    inputs = inputs_of(problem)
    values, indices = answer(inputs, problem)
    for place in range(problem.k):
        indices[:, place] = 60 * place + 1
    assert not judge(inputs, problem, values, indices).fault
    indices[1, 0] = indices[1, 5]
    assert judge(inputs, problem, values, indices).fault == "in 1 of 3 rows, an index is repeated"


def test_each_kind_of_mistake_is_named(inputs_of):
    inputs = inputs_of(PROBLEM)
    values, indices = answer(inputs, replace(PROBLEM, k=9))
    skipping, swapped = [*range(7), 8], [1, 0, *range(2, 8)]
    for problem, found, places, fault in [
        (PROBLEM, values[:, :8], (indices[:, :8] + 1) % 500, "does not point at its value"),
        (PROBLEM, values[:, :8], indices[:, :8] - 500, "outside the row"),
        (PROBLEM, values[:, :8], indices[:, :8] + 500, "outside the row"),
        (PROBLEM, values[:, :8], indices[:, swapped], "does not point at its value"),
        (PROBLEM, values[:, skipping], indices[:, skipping], "not the largest"),
        (replace(PROBLEM, largest=False), values[:, :8], indices[:, :8], "not the smallest"),
        (replace(PROBLEM, sorted=True), values[:, swapped], indices[:, swapped], "out of order"),
    ]:
        assert fault in judge(inputs, problem, found, places).fault
    assert not judge(inputs, PROBLEM, values[:, swapped], indices[:, swapped]).fault


def test_the_reference_grows_with_k(inputs_of):
    for k in (5, 3000):
        problem = TopkProblem(2, 4000, k)
        assert not judge(inputs_of(problem), problem, *answer(inputs_of(problem), problem)).fault


def test_shuffled_rows_are_different_orders_of_one_range(inputs_of):
    rows = [row for matrix in inputs_of(PROBLEM).copies for row in matrix.tolist()]
    assert len(set(map(tuple, rows))) == 6
    assert all(sorted(row) == list(range(500)) for row in rows)


@pytest.mark.parametrize("data", DATA_KINDS)
def test_providers_on_a_cpu_get_the_same_rows(data):
    problem = replace(PROBLEM, data=data, precision="fp16")
    plain = shared_inputs(Inputs, numpy_arrays(), problem, 1)
    assert (
        plain.copies[0].tolist()
        == shared_inputs(TorchInputs, TorchArrays(False), problem, 1).copies[0].tolist()
    )


@pytest.mark.parametrize(
    ("precision", "dtype", "cols", "distinct"),
    [
        ("fp16", torch.float16, 32768, 32768),
        ("fp16", torch.float16, 131072, 61440),
        ("bf16", torch.bfloat16, 131072, 65024),
        ("fp32", torch.float32, 2**24 + 9, 2**24 + 9),
    ],
)
def test_a_range_does_not_collapse_in_its_type(precision, dtype, cols, distinct):
    values = torch.from_numpy(ladder(cols, precision)).to(dtype)
    assert values.isfinite().all()
    assert int((values[1:] > values[:-1]).sum()) + 1 == distinct
