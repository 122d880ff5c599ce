"""A workload and a back end whose behaviour the spec's keys dictate, for testing the engine itself."""

import os
import signal
import time
from pathlib import Path
from typing import ClassVar

from compare.backends.base import Backend, Job
from compare.errors import Unsupported
from compare.measure.runner import Check, Description, Runner
from compare.measure.workload import Workload
from compare.store.records import Case, Kernel


class ScriptedRunner(Runner):
    def __init__(self, config):
        super().__init__(config)
        self.ballast = b"x" * (int(config.get("megabytes", 0)) << 20)
        self.act("load")

    def act(self, step):
        if trace := self.config.get("trace"):
            with Path(trace).open("a") as file:
                file.write(f"{self.config['label']} {step} {os.getpid()} {self.config['case']}\n")
        if (
            self.config.get("at", "run") != step
            or self.config.get("on", self.config["case"]) != self.config["case"]
        ):
            return
        match self.config.get("fault"):
            case "segfault":
                os.kill(os.getpid(), signal.SIGSEGV)
            case "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            case "hang":
                time.sleep(600)
            case "flood":
                while True:
                    print("x" * 100_000)
            case "raise":
                raise RuntimeError("scripted failure")
            case "refuse":
                raise Unsupported("scripted refusal")

    def run(self, copy):
        self.act("run")
        time.sleep(self.config.get("ms", 1.0) / 1e3)

    def check(self):
        self.act("check")
        return Check(rel_error=self.config.get("error", 0.0))

    def profile(self, calls):
        self.act("profile")
        return [Kernel("@sleep", "gemm", "clock", 1, self.config.get("ms", 1.0))]

    def describe(self):
        return Description(notes=["described"])


class ScriptedBackend(Backend):
    keys: ClassVar = {
        "ms": float,
        "error": float,
        "megabytes": int,
        "fault": str,
        "at": str,
        "on": str,
        "trace": str,
    }

    def job(self, spec, problem, context):
        return Job("scripted:ScriptedRunner", {**spec.options, "label": spec.label, "case": problem.name})


class ScriptedModels(Workload):
    kind = "scripted"
    name = "scripted"
    backends: ClassVar = {"s": "scripted:ScriptedBackend"}
    fresh_processes = True
    judge_against_baseline = True

    def __init__(self, names=("one",)):
        self.names = names

    def default_backends(self, machine):
        return ["s", "s"]

    def default_budget_s(self, on_gpu):
        return 0.15

    def cases(self, precisions, specs, on_gpu):
        return [Case(name, self.kind, {"precision": "fp16"}) for name in self.names]

    def problem(self, case, spec, context):
        return case

    def error_floor(self, case, precision):
        return 0.1


class ScriptedOps(ScriptedModels):
    fresh_processes = False
    judge_against_baseline = False
