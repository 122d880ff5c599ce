import json
import re
import shutil

import pytest
from nights import ENTRY, NIGHTLY, save_model

from compare.cli.main import cli as commands
from compare.errors import InputError
from compare.files.shipped import data_folder
from compare.history.importers.run_folders import read_run_folder
from compare.history.nightly.suite import load_suite


def load(tmp_path, text):
    (tmp_path / "suite.toml").write_text(text)
    return load_suite(str(tmp_path / "suite.toml"), commands)


def add_earlier_nights(history, runs, count):
    """Copies of the one run so far, which cost no measuring."""
    (info,) = runs.rglob("run.json")
    for day in range(1, count + 1):
        copy = shutil.copytree(info.parent, runs / f"earlier{day}")
        changes = {"id": copy.name, "started": f"2020-01-0{day}T00:00:00+00:00", "tags": {}}
        (copy / "run.json").write_text(json.dumps(json.loads(info.read_text()) | changes))
        history.add(read_run_folder(copy))


def test_an_entrys_keys_become_its_commands_flags(tmp_path):
    suite = load(
        tmp_path,
        """
        [defaults]
        int8 = true
        layout = "nt"
        backend = ["torch", "ort"]

        [[entry]]
        command = "model 'my net.onnx'"
        batch = [1, 64]
        dim = { width = 3 }
        random_weights = true
        int8 = false
        backends = ["ort:fused"]

        [[entry]]
        command = "gemm"
        sizes = [64, 256]
        """,
    )
    assert [" ".join(entry.arguments) for entry in suite.entries] == [
        "model my net.onnx --backend=ort:fused --batch=1 --batch=64 --dim=width=3 --random-weights",
        "gemm --int8 --layout=nt --backend=torch --backend=ort --sizes=64 --sizes=256",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[entry]]\ncommand = "bert"\nbach = 1', "entry 1: unknown key 'bach'. Did you mean 'batch'"),
        ('[[entry]]\ncommand = "bert"\n[[entry]]\ncommand = "gem"', "entry 2: .*Did you mean 'gemm'"),
        ('[[entry]]\ncomand = "bert"', "unknown key 'comand'. Did you mean 'command'"),
        ("[[entry]]\nbatch = 1", "needs a line like command ="),
        ('[[entries]]\ncommand = "bert"', "unknown key 'entries'. Did you mean 'entry'"),
        ('[defaults]\nbugdet = 1\n[[entry]]\ncommand = "bert"', r"\[defaults\]: .*Did you mean 'budget'"),
        ('[[entry]]\ncommand = "bert"\nbatch = 0', "entry 1: .*--batch"),
        ('[[entry]]\ncommand = "bert"\nint8 = "no"', "int8 must be true or false"),
        ('[[entry]]\ncommand = "bert"\nbatch = []', "batch must be one value or a list"),
        ('[[entry]]\ncommand = "bert --out x"', "out is set by"),
        ('[[entry]]\ncommand = "report x"', "measures nothing"),
        ('[entry]\ncommand = "bert"', r"Start each with \[\[entry\]\]"),
        ("format = 2", "Upgrade compare"),
        ("[[entry]]\ncommand = bert", "not valid TOML.*line 2"),
    ],
)
def test_faults_in_a_suite(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


@pytest.mark.parametrize(
    "path", sorted((data_folder("models") / "suites").glob("*.toml")), ids=lambda path: path.stem
)
def test_shipped_suites_load_by_name(path):
    assert load_suite(path.stem, commands).name == path.stem


def test_a_mistyped_back_end_stops_everything_before_it_runs(cli, tmp_path):
    (tmp_path / "suite.toml").write_text(
        ENTRY.format("gemm") + ENTRY.format("gemm").replace('"ort"', '"orrt"')
    )
    assert re.search("entry 2: .*Did you mean 'ort'", cli("nightly", "suite.toml", status=2).stderr)
    assert [path.name for path in tmp_path.iterdir()] == ["suite.toml"]


def test_a_slowed_node_gives_one_alert_that_names_its_run_and_kernel(cli, tmp_path, history):
    save_model(tmp_path / "suite/net.onnx")
    (tmp_path / "suite/suite.toml").write_text(ENTRY.format("net.onnx"))
    assert "no new alerts" in cli(*NIGHTLY, "--commit", "good").stdout
    add_earlier_nights(history, tmp_path / "compare-runs", count=3)

    save_model(tmp_path / "suite/net.onnx", window=31)
    alert = cli(*NIGHTLY, "--commit", "bad1", "--label", "wide pooling", status=1).stdout
    assert alert.count("ALERT") == 1
    assert re.search(r"Last good run: .*commit good\)", alert)
    assert re.search(r"First bad run: .*\(wide pooling, commit bad1\)", alert)
    assert "measured 3 times" in alert
    assert re.findall(r"Kernel (.*) is slower", alert) == ["LpPool (at smooth)"]
    assert "model_hash differed" in alert
    assert "LpPool" in (tmp_path / "compare-history.html").read_text()

    assert "no new alerts; 1 earlier" in cli(*NIGHTLY, "--commit", "bad2").stdout
    cli("history", "import", "compare-runs", "--db", "copy.db")
    (change,) = json.loads(cli("history", "changes", "--json", "--db", "copy.db", *NIGHTLY[2:]).stdout)[
        "changes"
    ]
    assert (change["first_bad"]["commit"], change["status"]) == ("bad1", "confirmed")


def test_an_entry_that_breaks_or_goes_alerts_once_and_stops_no_other(cli, tmp_path, history):
    for name in "ab":
        save_model(tmp_path / f"suite/{name}.onnx")
    suite = tmp_path / "suite/suite.toml"
    suite.write_text(ENTRY.format("a.onnx") + ENTRY.format("b.onnx"))
    cli(*NIGHTLY)

    (tmp_path / "suite/a.onnx").unlink()
    assert re.search(
        r"ALERT a.*used to run and now fails(.|\n)*Reason: .*a.onnx", cli(*NIGHTLY, status=3).stdout
    )
    assert [series.statuses for series in history.series()] == [["ok", "failed"], ["ok", "ok"]]

    suite.write_text(ENTRY.format("gemm --sizes 8"))
    (alert,) = re.findall("ALERT.*", cli(*NIGHTLY, status=1).stdout)
    assert re.match("ALERT b.*is missing", alert)
