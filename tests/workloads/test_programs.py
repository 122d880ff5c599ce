import numpy as np
import onnxruntime
import pytest
import torch

from compare.errors import InputError
from compare.worker.model_runner import load_arrays


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(10, 4)

    def forward(self, ids, extras, repeats, *, scale):
        return {"scores": self.table(ids) * repeats * scale + extras["bias"].sum(), "next": ids + 1}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model, batch = Tagger(), torch.export.Dim("batch", max=64)
    arguments = (torch.arange(15).reshape(3, 5) % 10, {"bias": torch.zeros(6, 2)}, 2)
    dynamic = {
        "ids": {0: batch, 1: torch.export.Dim("seq")}, "extras": {"bias": {0: 2 * batch}}, "repeats": None,
        "scale": None,
    }  # fmt: skip
    path = tmp_path_factory.mktemp("program") / "tagger.pt2"
    torch.export.save(
        torch.export.export(model, arguments, {"scale": torch.tensor(1.5)}, dynamic_shapes=dynamic), path
    )
    return model, path


def test_sizes_default_to_the_examples(saved, plan, context):
    workload, case = plan(saved[1])
    assert case.name == "tagger batch=3 fp32"
    assert workload.model.inputs(case, context).shapes == {"ids": [3, 5], "extras_bias": [6, 2], "scale": []}
    assert workload.model.program(context).path == saved[1]


def test_the_reference_and_the_onnx_form_agree_with_the_module(saved, plan, context):
    model, path = saved
    workload, case = plan(path, shapes={"ids": [7, 9]})
    (check,) = workload.model.references(case, context).checks
    arrays = load_arrays(check["inputs"])
    assert arrays["extras_bias"].shape == (14, 2) and arrays["extras_bias"].any()
    ids, bias, scale = map(torch.from_numpy, arrays.values())
    expected = model(ids, {"bias": bias}, 2, scale=scale)["scores"].detach()
    session = onnxruntime.InferenceSession(workload.model.onnx(context).path)
    for scores in (load_arrays(check["reference"])["arr_0"], session.run(None, arrays)[0]):
        np.testing.assert_allclose(scores, expected, atol=1e-4)


def test_a_size_outside_the_exported_range(saved, plan):
    with pytest.raises(InputError, match="to 64 on axis 0 of 'ids', not 65"):
        plan(saved[1], batch=65)


def test_files_that_hold_no_program(saved, plan, tmp_path):
    (tmp_path / "cut.pt2").write_bytes(saved[1].read_bytes()[:900])
    torch.save(saved[0].state_dict(), tmp_path / "weights.pt2")
    for name, cause in (("cut.pt2", "cut short"), ("weights.pt2", "holds no program")):
        with pytest.raises(InputError, match=cause):
            plan(tmp_path / name)
