"""Writes frozen/VERSION by running the `compare` that PYTHONPATH names. See README.md."""

import contextlib
import gzip
import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import driver_double
import observe
import promises
from observe import run_here

import compare

RELEASE = observe.FROZEN.absolute() / compare.__version__
STORED = Path("stored")


def succeed(command):
    done = run_here(command)
    assert done.returncode == 0, (command, done.stderr)
    return done.stdout


def write_json(name, content):
    """An entry on each line."""
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
    (STORED / name).write_text(f"{{\n{lines}\n}}\n")


def anonymous(text):
    for ours, neutral in ((os.getcwd(), "/runs"), (sys.prefix, "/venv"), (f'"{platform.node()}"', '"bench"')):  # noqa: PTH109
        text = text.replace(ours, neutral)
    return text


def store_records(source, target):
    target.mkdir(parents=True)
    info = json.loads(anonymous((source / "run.json").read_text()))
    info["machine"]["system"] = "Linux"
    (target / "run.json").write_text(json.dumps(info, indent=2) + "\n")
    (target / "results.jsonl").write_text(anonymous((source / "results.jsonl").read_text()))


def store_runs():
    driver = driver_double.install(Path("rocm/bin").absolute())
    path = os.environ["PATH"]
    for name, command in promises.RUNS.items():
        os.environ["PATH"] = f"{driver.parent}{os.pathsep}{path}" if command.startswith("--") else path
        done = run_here(f"{command} --out {name}" + " --budget 0.05" * (not command.startswith("diff")))
        assert done.returncode == (3 if name == "faults" else 0), (command, done.stderr)
        folder = STORED / "runs" / name
        store_records(Path(name), folder)
        succeed(f"report {folder}")
        records = folder / "results.jsonl"
        (folder / "results.jsonl.gz").write_bytes(gzip.compress(records.read_bytes(), mtime=0))
        (folder / "files.txt").write_text("".join(f"{f.name}\n" for f in sorted(folder.glob("*.png"))))
        for file in [records, *folder.glob("*.png"), *folder.glob("*.html"), *folder.glob("*.md")]:
            file.unlink()
    os.environ["PATH"] = path
    for op in ("gemm", "moe"):
        header, *rows = Path(f"tuned_{op}.csv").read_text().splitlines()
        # A row without an arch holds on any machine.
        lines = [header, *("," + row.partition(",")[2] for row in rows)]
        Path(f"any_arch_{op}.csv").write_text("\n".join(lines) + "\n")
    for name in ("tuned_gemm.csv", "tuned_moe.csv", "any_arch_gemm.csv", "any_arch_moe.csv"):
        shutil.copy(name, STORED)


def store_interrupted_run():
    Path("stall.txt").write_text("16")
    records = Path("interrupted/results.jsonl")
    with subprocess.Popen([sys.executable, "-m", "compare", *shlex.split(promises.INTERRUPTED)]) as process:
        while process.poll() is None and not (records.exists() and '"commit"' in records.read_text()):
            time.sleep(0.1)
        process.terminate()
    assert process.returncode == 143
    store_records(records.parent, STORED / "interrupted")


def store_history():
    succeed(f"history import nights.csv {STORED}/runs --db {STORED}/history.db")
    succeed(f"history ack --all --series accepted --note 'the price of a fix' --db {STORED}/history.db")
    formats = ("csv", "junit", "github-action-benchmark", "bencher", "bencher-v1")
    commands = ["changes --csv", "changes --json", *(f"export --format {name}" for name in formats)]
    write_json(
        "history.json", {each: succeed(f"history {each} --db {STORED}/history.db") for each in commands}
    )


def store_commands():
    shutil.copytree(STORED / "runs", "runs")
    results = {}
    for name, command in promises.COMMANDS.items():
        shutil.rmtree("out", ignore_errors=True)
        Path("out").mkdir()
        results[name] = {"command": command, "status": run_here(command).returncode}
        results[name]["tables"] = observe.new_tables(Path("out"))
    write_json("commands.json", results)
    write_json("bad_input.json", {command: run_here(command).returncode for command in promises.BAD_INPUT})


def store_plans():
    for op in ("gemm", "moe"):
        Path(f"tuned_{op}.csv").unlink()  # `tune` would read them
    plans = {command: succeed(f"{command} --dry-run") for command in promises.PLANS}
    (STORED / "plans.json.gz").write_bytes(gzip.compress(json.dumps(plans).encode(), mtime=0))
    suites = ("suite.toml",)
    write_json("suites.json", {suite: succeed(f"nightly {suite} --dry-run") for suite in suites})


def store_interfaces():
    flags = observe.command_line()
    write_json(
        "flags.json", {f"{name}: {flag}": takes for name in flags for flag, takes in flags[name].items()}
    )
    names = [
        n
        for name, members in promises.NAMES.items()
        for n in (name, *(f"{name}.{m}" for m in members.split()))
    ]
    write_json(
        "names.json",
        {
            n: {"parameters": observe.parameters_of(n), "abstract": observe.abstract_methods_of(n)}
            for n in names
        },
    )


def main():
    if (RELEASE / STORED).exists():
        sys.exit(f"{RELEASE} is frozen already.")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ.update(observe.ENVIRONMENT, PYTHONPATH=observe.search_path(RELEASE))
        os.environ.update(COMPARE_CACHE=f"{folder}/cache", COMPARE_LOCKS=f"{folder}/locks")
        sys.path.insert(0, str(RELEASE / "site"))
        for part in ("inputs", "programs"):
            shutil.copytree(RELEASE / part, folder, dirs_exist_ok=True)
        steps = (
            store_runs,
            store_interrupted_run,
            store_history,
            store_commands,
            store_plans,
            store_interfaces,
        )
        for step in steps:
            print(step.__name__, flush=True)
            step()
        shutil.copytree(STORED, RELEASE / STORED)


if __name__ == "__main__":
    main()
