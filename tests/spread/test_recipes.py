"""Every workload, rebuilt from its recipe on a machine that has only the run_files, plans the same run."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from ort_models import normal, parse

from compare.devices.machine import Machine
from compare.errors import InputError
from compare.measure.run import Options, PlannedRun
from compare.measure.run_files import RunFiles
from compare.measure.spec import existing_file, parse_spec
from compare.model import hub, transformers_model
from compare.model.problem import ModelOptions
from compare.model.weights import Weights
from compare.model.workload import ModelWorkload
from compare.ops.gemm.workload import GemmWorkload
from compare.ops.moe.workload import MoeWorkload
from compare.ops.topk.workload import TopkWorkload
from compare.ops.tuned.tuned_file import Entry, TunedFile
from compare.spread import ray_node
from compare.spread.run import add_named_files
from compare.triton_kernels.gemm_rule import Rule, Split
from compare.tuning.workload import Tuning

CONFIG = {"model_type": "bert", "vocab_size": 16, "hidden_size": 8, "type_vocab_size": 2}


@pytest.fixture
def home(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.chdir(tmp_path / "home")
    monkeypatch.setenv("COMPARE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "home"


def grid(**sizes):
    return GemmWorkload.grid({"m": [8], "n": [8], "k": [8]} | sizes)


def carry(run_files):
    node, moved = ray_node.NodeActor(), {}
    for name, bundle in run_files.bundles.items():
        for file in bundle.hashes:
            node.receive(file, (bundle.root / file).read_bytes())
        moved[name] = f"{node.keep(bundle.hashes)}/{bundle.path.relative_to(bundle.root)}"
    return moved


def rebuilt(workload, home, *backends, context=None):
    here, run_files = PlannedRun(workload, Options(backends)), RunFiles()
    add_named_files(backends, workload, run_files)
    recipe = json.loads(json.dumps(workload.recipe(run_files, backends)))
    workload.pack_for_measuring(run_files, context)
    machine = Machine(carry(run_files))
    settings = here.settings()
    os.chdir(home.parent)
    shutil.rmtree(home)
    home.mkdir()
    there = PlannedRun(type(workload).from_recipe(recipe, machine), Options(backends), machine)
    assert there.cases == here.cases
    assert there.settings() == settings
    return there


def save_weights(folder):
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(CONFIG))
    (folder / "model.safetensors").write_bytes(b"weights")
    return folder


def test_ops(home):
    rule = Rule("torch", "ort", "", {"fp32": Split("k", 12, True, False)})
    sweep = rebuilt(
        GemmWorkload(grid(k=[8, 16]), {"b": [2], "layout": ["nt"]}, rule=rule), home, "torch", "ort"
    )
    assert [case.params["rule"] for case in sweep.cases] == [True, False]
    layer = {"hidden_size": 32, "inter_size": 32, "experts": 4, "topk": 2}
    assert len(rebuilt(MoeWorkload([layer], {"tokens": [1, 4]}), home, "ort").cases) == 2
    assert (
        len(rebuilt(TopkWorkload([{"cols": 64, "k": 2}], {"sorted": [True, False]}), home, "ort").cases) == 2
    )


def test_a_tuned_file_goes_as_it_was_when_the_run_began(home):
    def tuning():
        return Tuning(GemmWorkload(grid(m=[8, 16])), file, 1.0)

    file = TunedFile("tuned.csv", GemmWorkload.tuned_format)
    first = PlannedRun(tuning(), Options(["ort"]))
    file.record(Entry(first.workload.arch, first.cases[0], "ort", "default", 1.0))
    workload, run_files = tuning(), RunFiles()
    recipe = workload.recipe(run_files, [])
    file.record(Entry(first.workload.arch, first.cases[1], "ort", "default", 1.0))
    there = PlannedRun(Tuning.from_recipe(recipe, Machine(carry(run_files))), Options(["ort"]))
    assert there.cases == first.cases[1:]
    assert rebuilt(GemmWorkload(grid()), home, "tuned,file=tuned.csv").labels == ["tuned,file=tuned.csv"]


def test_a_file_with_linked_external_data_and_its_inputs(home):
    model = parse("net (float[n, 32] x) => (float[n, 32] y) { y = MatMul(x, w) }", w=normal(32, 32))
    (home / "hub/data").mkdir(parents=True)
    onnx.save(model, home / "hub/blob", save_as_external_data=True, location="data/weights")
    (home / "hub/net.onnx").symlink_to("blob")
    np.savez("real.npz", x=normal(3, 32))
    there = rebuilt(
        ModelWorkload("hub/../hub/net.onnx", [], ModelOptions(inputs=[Path("real.npz")])), home, "ort"
    )
    assert [case.name for case in there.cases] == ["net batch=3 fp32 inputs=real"]
    assert onnx.load(there.workload.model.path).graph.initializer[0].raw_data == normal(32, 32).tobytes()


def test_a_folder_of_weights_against_a_catalogue_model(home):
    save_weights(home / "mine")
    there = rebuilt(ModelWorkload("hf:./mine", [], ModelOptions(seq=8)), home, "ort", "ort,model=bert-tiny")
    folder = Path(there.workload.model._weights_folder(None))
    assert (folder / "model.safetensors").read_bytes() == b"weights"


def test_pretrained_weights_are_fetched_once_for_nodes_without_a_network(home, monkeypatch):
    class Downloading:
        say = print

        def task(self, function):
            return lambda repository, revision: str(save_weights(home / "snapshots" / revision))

    monkeypatch.setattr(
        transformers_model, "hub_weights", lambda name, _: Weights(f"{name}@abc", revision="abc")
    )
    there = rebuilt(ModelWorkload("bert", [], ModelOptions()), home, "ort", context=Downloading())
    assert there.settings()["model"].endswith("@abc")
    folder = Path(there.workload.model._weights_folder(None))
    assert [file.name for file in hub.model_files(folder)] == ["config.json", "model.safetensors"]


def test_a_file_that_changed_on_the_way_is_refused(home):
    (home / "rule.json").write_text("{}")
    run_files = RunFiles()
    run_files.add("rule.json", Path("rule.json"))
    hashes = run_files.bundles["rule.json"].hashes
    (home / "rule.json").write_text("[]")
    with pytest.raises(InputError, match=r"rule\.json changed"):
        carry(run_files)
    assert ray_node.NodeActor().find(hashes) is None


def test_only_keys_that_name_files_follow_them(tmp_path):
    (tmp_path / "arrived").touch()
    moved = {"a": str(tmp_path / "arrived"), "bin/sh": "/bin/sh"}
    spec = parse_spec("x,rule=a,label=a,python=bin/sh", (), {"rule": existing_file}, moved)
    assert (spec.options["rule"], spec.label, spec.python) == (moved["a"], "a", "/bin/sh")
