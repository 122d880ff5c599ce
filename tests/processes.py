"""Starting the scripted command, and watching processes."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil

SCRIPTED = [sys.executable, "-m", "scripted"]
COMPARE = [sys.executable, "-m", "compare"]


def start(command, env=None, **options):
    return subprocess.Popen(
        list(map(str, command)),
        env={**os.environ, **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
        **options,
    )


def finish(process, status=0):
    output = process.communicate(timeout=300)[0]
    assert "Traceback" not in output, output
    assert process.returncode == status, output
    return output


def wait_for(condition, process=None):
    """The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + 120
    while not condition():
        assert process is None or process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def traced(trace, step):
    """(label, pid, case) for each time that a scripted runner took that step."""
    rows = (line.split() for line in trace.read_text().split("\n")[:-1]) if trace.exists() else ()
    return [(label, int(pid), case) for label, name, pid, case in rows if name == step]


def records(folder, kind=None):
    path = folder / "results.jsonl"
    found = map(json.loads, path.read_text().split("\n")[:-1] if path.exists() else ())
    return [record for record in found if kind in (None, record["type"])]


def committed(folder):
    return [record["case"] for record in records(folder, "commit")]
