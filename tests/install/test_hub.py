"""Which weights a model gets from a hub that is busy, or at a pinned revision. The hub is a mock on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from compare.errors import InputError
from compare.files.shipped import data_folder
from compare.model import hub
from compare.model.hub_file import split_hub_file
from compare.model.problem import ModelOptions
from compare.model.weights import hub_weights, remember_download
from compare.model.workload import ModelWorkload

COMMITS = {"main": "c" * 40, "v1": "1" * 40, "1" * 40: "1" * 40}
CONFIG = json.dumps({"model_type": "bert", "vocab_size": 99}).encode()
TINY = (data_folder("models") / "bert-tiny.toml").read_text()
HANG_UP = 0


@pytest.fixture
def failures(monkeypatch, tmp_path):
    """The hub gives these answers first."""
    answers = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            commit = COMMITS.get(self.path.split("/")[-2])
            if (status := answers.pop(0) if answers else 200 if commit else 404) == HANG_UP:
                return
            self.send_response(status)
            for name, value in {
                "X-Repo-Commit": commit,
                "ETag": "e" * 40,
                "Content-Length": len(CONFIG),
            }.items():
                self.send_header(name, str(value))
            if status == 429:
                self.send_header("Retry-After", "7")
            self.end_headers()
            self.wfile.write(CONFIG if self.command == "GET" else b"")

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }.items():
            monkeypatch.setattr(hub.constants, name, value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("COMPARE_CACHE", str(tmp_path / "cache"))
        yield answers
        server.shutdown()


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    monkeypatch.setattr(hub.time, "sleep", (asked := []).append)
    return asked


def test_a_busy_hub_is_asked_again(failures, waits):
    failures += [503, 429, HANG_UP]
    assert hub_weights("a/b").identity == f"a/b@{COMMITS['main']}"
    assert waits == [1, 7, 4]


@pytest.mark.parametrize("answer", [429, 500, 503, HANG_UP])
def test_a_hub_that_stays_busy_gives_an_error_and_no_random_weights(answer, failures):
    failures += [answer] * 5
    with pytest.raises(InputError, match=r"cannot fetch a/b just now.*Try again later"):
        hub_weights("a/b")


@pytest.mark.parametrize("source", ["hf", "toml"])
def test_a_revision_is_pinned_and_leaves_the_name_alone(source, failures, tmp_path):
    def opened(revision):
        (toml := tmp_path / "mine.toml").write_text(f'hub = "a/b"\nrevision = "{revision}"\n{TINY}')
        workload = ModelWorkload(f"hf:a/b@{revision}" if source == "hf" else str(toml), [], ModelOptions())
        return workload.cases([], [], on_gpu=False)[0].name, workload.model.identity

    remember_download("a/b", None, COMMITS["main"])
    name = "hf:a/b batch=1 seq=128 fp32" if source == "hf" else "mine batch=1 seq=32 fp32"
    assert opened("v1") == (name, f"a/b@{COMMITS['v1']}")
    with pytest.raises(InputError, match="cannot fetch a/b@v9"):
        opened("v9")
    with pytest.raises(InputError, match="commit, tag or branch"):
        opened("")


def test_a_pinned_download_does_not_move_the_unpinned_model(failures):
    remember_download("a/b", "v1", COMMITS["v1"])
    assert hub_weights("a/b").revision == COMMITS["main"]


@pytest.mark.parametrize(
    ("given", "revision"),
    [("hf:a/b/onnx/m.onnx", None), ("hf:a/b/onnx/m.onnx@v1", "v1"), ("hf:a/b@v1/onnx/m.onnx", "v1"),
     ("hf:https://huggingface.co/a/b/blob/v1/onnx/m.onnx", "v1")],
)  # fmt: skip
def test_a_file_inside_a_repository(given, revision):
    assert split_hub_file(given) == ("a/b", "onnx/m.onnx", revision)


@pytest.mark.parametrize("given", ["hf:m.onnx", "hf:a/b/../../m.onnx"])
def test_what_names_no_file_of_the_hub(given):
    with pytest.raises(InputError, match="Write hf:OWNER/NAME/PATH"):
        split_hub_file(given)
