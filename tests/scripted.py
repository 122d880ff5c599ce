"""A workload and a back end whose behaviour the spec's keys dictate, for testing the engine itself."""

import os
import platform
import resource
import signal
import time
from pathlib import Path
from typing import ClassVar

from compare.errors import Unsupported
from compare.measure.backend import Backend, Job
from compare.measure.spec import on_off
from compare.measure.workload import Workload
from compare.plugins import resolve
from compare.records import Case, Kernel
from compare.worker.runner import Check, Description, Runner


def place():
    return f"{platform.node()}/{os.environ.get('CUDA_VISIBLE_DEVICES', '')}"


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
        if not place().endswith(self.config.get("where", "")):
            return
        if (cure := self.config.get("unless")) and Path(cure).exists():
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
            case "exhaust":
                resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
                self.ballast = b"x" * (4 << 30)
            case "fill":
                with Path("/dev/full").open("wb", buffering=0) as file:
                    file.write(b"x")
            case "wait":
                while not Path(self.config["unless"]).exists():
                    time.sleep(0.01)
            case "illegal-access":
                resolve("scripted_gpu:illegal_access")()
            case "exhaust-gpu":
                resolve("scripted_gpu:exhaust_memory")()
            case "kill-agent":
                os.kill(os.getppid(), signal.SIGKILL)
            case "raise":
                raise RuntimeError("scripted failure")
            case "refuse":
                raise Unsupported("scripted refusal")

    def run(self, copy):
        self.act("run")
        if self.config.get("cuda"):
            resolve("scripted_gpu:work")()
        time.sleep(self.config.get("ms", 1.0) / 1e3)

    def check(self):
        self.act("check")
        return Check(rel_error=self.config.get("error", 0.0))

    def profile(self, calls):
        self.act("profile")
        return [Kernel("@sleep", "gemm", "clock", 1, self.config.get("ms", 1.0))]

    def describe(self):
        return Description(
            notes=["described"], columns={"place": place(), "omp": os.environ.get("OMP_NUM_THREADS")}
        )


class ScriptedBackend(Backend):
    keys: ClassVar = {
        "ms": float,
        "error": float,
        "megabytes": int,
        "fault": str,
        "at": str,
        "on": str,
        "where": str,
        "unless": str,
        "api-key": str,
        "trace": str,
        "gpu": on_off,  # only claims one
        "cuda": on_off,  # also uses it
    }

    def uses_gpu(self, spec, machine):
        return spec.options.get("gpu", False)

    def job(self, spec, problem, context):
        return Job(
            "scripted:ScriptedRunner",
            {**spec.options, "label": spec.label, "case": getattr(problem, "name", "op")},
        )


class ScriptedModels(Workload):
    kind = "scripted"
    name = "scripted"
    backends: ClassVar = {"s": "scripted:ScriptedBackend"}
    fresh_processes = True
    judge_against_baseline = True

    def __init__(self, names=("one",)):
        self.names = names

    def recipe(self, run_files, backends):
        return {"names": self.names}

    @classmethod
    def from_recipe(cls, recipe, machine):
        return cls(**recipe)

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


def main():
    """`python -m scripted`: the real command line around these workloads."""
    import click
    import scripted

    from compare.cli import main, measuring

    @click.command()
    @click.option("--cases", default="one,two")
    @click.option("--ops", is_flag=True)
    @measuring.measuring_flags(())
    def command(cases, ops, **flags):
        kind = scripted.ScriptedOps if ops else scripted.ScriptedModels
        return measuring.measure(kind(cases.split(",")), flags)

    main.cli = command
    main.main()


if __name__ == "__main__":
    main()
