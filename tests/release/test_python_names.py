"""A program written against a release finds its imports, and its calls are still accepted."""

import inspect
import pkgutil

import pytest
from release import observe

# Programs override these and only compare calls them, by position, so their parameters may be renamed.
CALLED_BY_POSITION = {"compare.measure.workload:Workload.recipe"}


def test_every_name_imports_and_takes_its_arguments(stored):
    pytest.importorskip("triton")
    faults = {name: _fault(name, released) for name, released in stored("names.json").items()}
    assert {name: fault for name, fault in faults.items() if fault} == {}


def _fault(name, released):
    try:
        named = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        return str(error)
    if added := set(observe.abstract_methods_of(name)) - set(released["abstract"]):
        return f"a subclass must now define {sorted(added)}"
    if released["parameters"] is None:
        return ""
    signature = inspect.signature(named)
    parameters = [(word, kind, needed) for word, kind, needed in released["parameters"] if "VAR_" not in kind]
    in_order = [word for word, kind, _ in parameters if kind != "KEYWORD_ONLY"]
    try:
        placed = signature.bind_partial(*in_order).arguments
        for chosen in (parameters, [each for each in parameters if each[2]]):  # all, then the fewest
            by_place = [w for w, kind, _ in chosen if kind == "POSITIONAL_ONLY" or name in CALLED_BY_POSITION]
            signature.bind(*by_place, **{word: word for word, _, _ in chosen if word not in by_place})
    except TypeError as error:
        return f"{signature}: {error}"
    moved = [word for word in in_order if word in signature.parameters and placed.get(word) != word]
    return f"{signature}: {moved} moved" if moved else ""


@pytest.fixture
def torch_and_device():
    pytest.importorskip("triton")
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch, "cuda" if torch.cuda.is_available() else "cpu"  # there, in Triton's interpreter


def test_the_top_k_snippet_of_0_1(torch_and_device):
    from compare.ops.topk.triton_topk import topk

    torch, device = torch_and_device
    x = torch.randn(2, 128, device=device)
    values, indices = topk(x, 50, largest=True, sorted=False)
    assert torch.equal(values.sort(descending=True).values, torch.topk(x, 50).values)
    assert torch.equal(x.gather(1, indices.long()), values)


def test_the_moe_snippet_of_0_1(torch_and_device):
    from compare.ops.moe.problem import MoeProblem
    from compare.ops.moe.triton_moe import FusedMoe, load_experts
    from compare.ops.moe.triton_solutions import Solution, solutions

    torch, device = torch_and_device
    w1, w2, x = (
        torch.randn(shape, device=device).half() / 4 for shape in ((3, 64, 64), (3, 64, 32), (2, 64))
    )
    ids = torch.tensor([[0, 2], [1, 0]], dtype=torch.int32, device=device)
    route_weights = torch.tensor([[0.25, 0.75], [0.5, 0.5]], device=device)
    out = torch.empty_like(x)

    problem = MoeProblem(tokens=2, hidden_size=64, inter_size=32, experts=3, topk=2, precision="fp16")
    first, second = load_experts(problem, w1, None), load_experts(problem, w2, None)
    layer = FusedMoe(problem, first, second, Solution.parse(solutions(problem, is_hopper=True)[0]))
    layer(x, ids, route_weights, out)

    gate, up = torch.einsum("trod,td->tro", w1[ids.long()].float(), x.float()).chunk(2, dim=-1)
    hidden = torch.nn.functional.silu(gate) * up
    expected = torch.einsum("trdi,tri,tr->td", w2[ids.long()].float(), hidden, route_weights)
    torch.testing.assert_close(out.float(), expected, rtol=0.01, atol=0.003)
