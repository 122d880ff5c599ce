"""A provider whose solutions' ids dictate what they do, for testing the tuner. `ms2` reports 2 ms."""

import os
import signal
import time
from typing import ClassVar

from compare.errors import Unsupported
from compare.measure.backend import Backend, Job
from compare.worker.runner import Check, Runner


class SolutionsRunner(Runner):
    timer = "external"
    operands_are_whole = True  # for the whole worker, like real operands

    def solutions(self):
        if self.config["offers"] == "nothing":
            raise Unsupported("scripted refusal")
        return self.config["offers"].split("/")

    def precompile(self, solutions):
        if "crashes-compiler" in solutions:
            os.kill(os.getpid(), signal.SIGABRT)

    def run(self, copy):
        match self.config["sol"]:
            case "segfault" | "crashes-compiler":
                os.kill(os.getpid(), signal.SIGSEGV)
            case "hang":
                time.sleep(600)
            case "raise":
                raise RuntimeError("scripted failure")
            case "scribble":
                SolutionsRunner.operands_are_whole = False

    def check(self):
        self.run(0)
        if self.config["sol"] == "unchecked":
            return Check(checked="unchecked")
        return Check(rel_error=0.0 if self.operands_are_whole and self.config["sol"] != "wrong" else 0.5)

    def launch(self, seconds):
        solution = self.config["sol"]
        if solution == "lucky":  # when it is screened, and never again
            return [0.5 if self.config["attempt"] == 1 else 9.0]
        return [float(solution.removeprefix("ms")) if solution.startswith("ms") else 0.01]


class SolutionsProvider(Backend):
    keys: ClassVar = {"offers": str, "sol": str}

    def __init__(self):
        self.attempts = []

    def job(self, spec, problem, context):
        self.attempts.append(spec.label)
        config = {"offers": "", **spec.options, "attempt": self.attempts.count(spec.label)}
        return Job("scripted_solutions:SolutionsRunner", config)
