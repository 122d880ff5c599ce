"""A back end for every workload, whose spec dictates its times and faults. It measures nothing."""

import time
from pathlib import Path

from compare.backends.base import Backend, Job
from compare.backends.spec import existing_file
from compare.errors import InputError, StepFailed, Unsupported
from compare.measure.runner import Check, Description, Runner
from compare.store.records import Kernel

FAULTS = {"fail": StepFailed, "skip": Unsupported, "refuse": InputError}


class FixedBackend(Backend):
    presets = ("plain", "other")
    keys = {"ms": float, "ms-per-k": float, "error": float, "fault": str, "gpu": str, "stall": existing_file}

    def uses_gpu(self, spec, machine):
        return "gpu" in spec.options  # only claims one, for --dry-run

    def job(self, spec, problem, context):
        k = getattr(problem, "k", 0)
        ms = spec.options.get("ms", 1.0) + spec.options.get("ms-per-k", 0.0) * k
        return Job("fixed_times:FixedRunner", {**spec.options, "ms": ms, "k": k})


class FixedRunner(Runner):
    timer = "external"

    def prepare(self):
        if fault := self.config.get("fault"):
            raise FAULTS[fault](f"scripted to {fault}")
        # The file names the k at which to wait, so that a run can be interrupted there.
        if "stall" in self.config and Path(self.config["stall"]).read_text() == str(self.config["k"]):
            time.sleep(600)

    def run(self, copy):
        raise NotImplementedError

    def launch(self, seconds):
        return [self.config["ms"]]

    def check(self):
        return Check(rel_error=self.config.get("error", 0.0))

    def profile(self, calls):
        ms = self.config["ms"]
        return [Kernel("product", "gemm", "fixed", 2, ms * 0.75), Kernel("add", "pointwise", "fixed", 1, ms * 0.25)]

    def describe(self):
        return Description(facts={"versions": {"fixed": "1.0"}})

    def device_name(self):
        return "Scripted device"
