import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.util import find_spec

import numpy as np
import onnx
import onnxruntime
import pytest

from compare import cache
from compare.errors import InputError
from compare.files.shipped import data_folder
from compare.measure.spec import parse_spec
from compare.model.catalogue import catalogue_names, load_entry, read_entry
from compare.model.hub_model import entry_from_config
from compare.model.worker.processing import find_takes
from compare.worker.model_runner import ModelRunner, load_arrays

ORT = parse_spec("ort", (), {})
TINY = (data_folder("models") / "bert-tiny.toml").read_text()
TINY_VIT = {
    "image_size": 8, "patch_size": 4, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1,
    "num_attention_heads": 2,
}  # fmt: skip


class PlainRunner(ModelRunner):
    """Runs an export as it is, or as a back end would that ignores the mask."""

    def __init__(self, problem, context, drops_mask=False):
        super().__init__(problem.runner_config())
        self.session = onnxruntime.InferenceSession(problem.model.onnx(context).path)
        self.drops_mask = drops_mask

    def run(self, copy):
        self.infer(self.inputs)

    def infer(self, inputs):
        ones = {"attention_mask": np.ones_like(inputs["attention_mask"])} if self.drops_mask else {}
        return self.session.run(None, inputs | ones)


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.fixture
def hub_with():
    """A hub on loopback that answers every question about a file with this status."""
    servers = []

    def start(status):
        class Handler(BaseHTTPRequestHandler):
            def do_HEAD(self):
                self.send_response(status)
                self.send_header("X-Repo-Commit", "c" * 40)
                self.send_header("Content-Length", "0")
                self.end_headers()

        servers.append(HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=servers[-1].serve_forever, args=(0.01,), daemon=True).start()
        return servers[-1].server_port

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def hub_at(port, tmp_path):
    home = {"HF_HOME": str(tmp_path / "hf"), "HF_HUB_CACHE": str(tmp_path / "hf/hub"), "HF_HUB_OFFLINE": "0"}
    return {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "no_proxy": "127.0.0.1", **home}


def test_the_export_is_right_and_a_dropped_mask_fails_the_check(plan, context):
    workload, case = plan("bert-tiny", batch=3)
    problem = workload.problem(case, ORT, context)
    assert PlainRunner(problem, context).check().rel_error < 1e-5
    assert PlainRunner(problem, context, drops_mask=True).check().rel_error > workload.error_floor(
        case, "bf16"
    )
    model = onnx.load(problem.model.onnx(context).path)
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 18)]


def test_no_mask_is_another_case_and_another_export(plan, context):
    workload, case = plan("bert-tiny", mask=False)
    problem = workload.problem(case, ORT, context)
    assert case.name == "bert-tiny batch=1 seq=32 fp32 no-mask"
    assert list(problem.inputs.shapes) == ["input_ids", "token_type_ids"]
    assert PlainRunner(problem, context).check().rel_error < 1e-5


def test_runs_at_once_share_one_build_and_a_damaged_file_is_built_again(plan, context, tmp_path, monkeypatch):
    monkeypatch.setenv("COMPARE_CACHE", str(tmp_path / "cache"))

    def reference(_=None):
        workload, case = plan("bert-tiny", mask=False)
        return load_arrays(workload.model.references(case, context).checks[0]["reference"])["arr_0"]

    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(reference, range(3))
    assert context.calls == ["write_seeded_weights", "write_references"]
    next(cache.cache_root().glob("references/*/timed.npz")).write_bytes(b"PK")
    for outputs in (*others, reference()):
        np.testing.assert_array_equal(outputs, first)


def test_a_fallback_to_seeded_weights_says_so_and_is_not_resumed_with_pretrained_ones(
    cli, read_csv, tmp_path, closed_port, hub_with
):
    (tmp_path / "mine.toml").write_text('hub = "someone/tiny"\n' + TINY)
    command = ["model", "mine.toml", "-b", "ort:unfused", "--budget", "0.05", "--out", "run"]
    done = cli(*command, env=hub_at(closed_port, tmp_path))
    assert "seeded random weights, because someone/tiny could not be fetched" in done.stdout
    assert read_csv(tmp_path / "run/summary.csv")[0]["case"] == "mine batch=1 seq=32 fp32 random-weights"
    reachable = hub_at(hub_with(200), tmp_path)
    assert "now someone/tiny@ccc" in cli(*command, "--resume", env=reachable, status=2).stderr
    cli(*command, "--resume", "--random-weights", env=reachable)


def test_a_hub_model_that_cannot_be_had(cli, tmp_path, closed_port, hub_with):
    assert "cannot be reached" in cli("hf:a/b", env=hub_at(closed_port, tmp_path), status=2).stderr
    assert "does not exist" in cli("hf:a/b", env=hub_at(hub_with(404), tmp_path), status=2).stderr


def test_a_vision_model_from_a_folder(plan, context, tmp_path):
    folder = tmp_path / "small-vit"
    seeded = {"model_type": "vit", "config": TINY_VIT, "architecture": "ViTForImageClassification"}
    context.call("compare.model.worker.export:write_seeded_weights", **seeded, target=str(folder))
    workload, case = plan(f"hf:{folder}", batch=3)
    problem = workload.problem(case, ORT, context)
    assert (case.name, problem.inputs.shapes) == ("hf:small-vit batch=3 fp32", {"pixel_values": [3, 3, 8, 8]})
    runner = PlainRunner(problem, context)
    assert [output.name for output in runner.session.get_outputs()] == ["logits"]
    assert runner.check().rel_error < 1e-5


def test_a_models_own_code_and_pickles_are_never_loaded(plan, context, tmp_path):
    config = {
        "model_type": "homemade",
        "vocab_size": 9,
        "auto_map": {"AutoModel": "own.Model", "AutoConfig": "own.C"},
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "pytorch_model.bin").write_bytes(b"")
    with pytest.raises(InputError, match="no pickled weights"):
        plan(f"hf:{tmp_path}")
    (tmp_path / "model.safetensors").write_bytes(b"")
    with pytest.raises(InputError, match="never runs a model's own code"):
        plan(f"hf:{tmp_path}")[0].model.onnx(context)
    assert not (tmp_path / "ran").exists()


def test_a_config_of_no_known_library_is_refused():
    with pytest.raises(InputError, match="Export it yourself"):
        entry_from_config("hf:x", "x", {"num_classes": 9})


@pytest.mark.parametrize(
    ("model_type", "architecture", "inputs"),
    [
        ("whisper", "WhisperForConditionalGeneration", ["input_features", "decoder_input_ids"]),
        ("wav2vec2", "Wav2Vec2ForCTC", ["input_values"]),
        ("clip", None, ["input_ids", "pixel_values", "attention_mask"]),
    ],
)
def test_inputs_come_from_the_signature_and_the_processor(model_type, architecture, inputs):
    assert sorted(find_takes("x", model_type, architecture, {}, None, {})["inputs"]) == sorted(inputs)


@pytest.mark.parametrize(("model_type", "name"), [("llava", "input_ids"), ("patchtst", "past_values")])
def test_an_input_that_cannot_be_made_is_named(model_type, name):
    with pytest.raises(InputError, match=f"cannot make the input '{name}'.*--inputs FILE.npz"):
        find_takes("x", model_type, None, {}, None, {})


def test_a_speech_model_is_fed_by_its_processor(plan, context, tmp_path):
    sizes = {f"{part}_{key}": 1 for part in ("encoder", "decoder") for key in ("layers", "attention_heads")}
    tokens = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], 1)
    config = {
        "model_type": "whisper",
        "num_mel_bins": 80,
        "d_model": 8,
        "vocab_size": 50,
        "max_target_positions": 6,
    }
    (tmp_path / "speech.json").write_text(json.dumps(config | sizes | tokens))
    workload, case = plan(tmp_path / "speech.json", batch=2, random_weights=True)
    problem = workload.problem(case, ORT, context)
    assert problem.inputs.shapes == {"input_features": [2, 80, 3000], "decoder_input_ids": [2, 6]}
    assert PlainRunner(problem, context).check().rel_error < 1e-5


@pytest.mark.skipif(not find_spec("timm"), reason="needs timm")
def test_a_model_of_timm(plan, context, tmp_path):
    config = {"architecture": "test_resnet", "num_classes": 5, "pretrained_cfg": {"input_size": [3, 32, 32]}}
    (tmp_path / "net.json").write_text(json.dumps(config))
    workload, case = plan(tmp_path / "net.json", random_weights=True)
    (check,) = workload.problem(case, ORT, context).checks
    assert [output.shape for output in load_arrays(check["reference"]).values()] == [(1, 5)]


@pytest.mark.parametrize("name", catalogue_names())
def test_each_catalogue_entry_names_real_settings_and_plans_without_a_download(plan, name):
    import transformers

    entry = load_entry(name)
    defaults = transformers.AutoConfig.for_model(entry.model_type)
    assert [key for key in entry.config if not hasattr(defaults, key)] == []
    assert plan(name, batch=2, random_weights=True)[1].name.startswith(f"{name} batch=2 ")


def test_sizes_and_tokens_that_a_model_has_no_place_for(plan, tmp_path):
    with pytest.raises(InputError, match="positions for 512 tokens"):
        plan("bert-tiny", seq=513)
    ones = np.ones((2, 5), int)
    np.savez(tmp_path / "real.npz", input_ids=600 * ones, attention_mask=ones, token_type_ids=ones)
    with pytest.raises(InputError, match="takes 0 to 511"):
        plan("bert-tiny", inputs=[tmp_path / "real.npz"])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("seq = 32", 'seq = "32"', "seq must be of type int"),
        ("seq = 32", "seqq = 32", "Did you mean 'seq'"),
        ("seq = 32", "seq = ", "line 6"),
        ('"input_ids"', '"inputids"', "Did you mean 'input_ids'"),
        ("vocab_size = 512", "", "config.vocab_size"),
        ("format = 1", "format = 2", "newer format"),
    ],
)
def test_a_faulty_catalogue_entry(tmp_path, old, new, cause):
    (tmp_path / "m.toml").write_text(TINY.replace(old, new, 1))
    with pytest.raises(InputError, match=cause):
        read_entry(tmp_path / "m.toml")


def test_a_folder_in_the_home_of_an_unknown_user(plan):
    with pytest.raises(InputError, match=r"has no config\.json"):
        plan("hf:~no-such-user/model")
