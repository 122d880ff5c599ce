"""Starts `compare` as a fork of a process that has its libraries imported, which saves about a second each time.

Nothing of compare's own is imported beforehand, and each command still has a process to itself.
"""

import gc
import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

LIBRARIES = (
    "click", "filelock", "jinja2", "matplotlib.backends.backend_agg", "matplotlib.figure", "numpy.random", "onnx",
    "psutil", "rich.progress", "rich.table", "scipy.special",
)  # fmt: skip
TIMEOUT_S = 600


class WarmStart:
    def __init__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._server = subprocess.Popen([sys.executable, "-P", __file__], **pipes)
        self._start_up = _start_up_variables(os.environ)

    def run(self, arguments, cwd, env):
        """As `python -m compare`, which it really is where `env` changes how Python starts."""
        command = [sys.executable, "-m", "compare", *arguments]
        if _start_up_variables(env) != self._start_up:
            return subprocess.run(
                command, cwd=cwd, env=env, capture_output=True, text=True, timeout=TIMEOUT_S
            )
        with tempfile.TemporaryDirectory() as folder:
            outputs = [f"{folder}/stdout", f"{folder}/stderr"]
            print(json.dumps([arguments, str(cwd), env, outputs]), file=self._server.stdin, flush=True)
            status = int(self._server.stdout.readline())
            return subprocess.CompletedProcess(command, status, *(Path(file).read_text() for file in outputs))

    def close(self):
        self._server.communicate()


def _start_up_variables(env):
    return {name: value for name, value in env.items() if name.startswith(("PYTHON", "LC_", "LANG"))}


def _next_request():
    """Returns only in a child."""
    for line in sys.stdin:
        if not (child := os.fork()):
            return json.loads(line)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    sys.exit()


def _become_the_command(arguments, cwd, env, outputs):
    for descriptor, file in enumerate([os.devnull, *outputs]):
        os.dup2(os.open(file, os.O_RDWR | os.O_CREAT), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    sys.path.insert(0, cwd)
    sys.argv[1:] = arguments
    signal.alarm(TIMEOUT_S)
    runpy.run_module("compare", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    for library in LIBRARIES:
        importlib.import_module(library)
    gc.freeze()  # or each child would walk through all of it, and so copy it
    _become_the_command(*_next_request())
