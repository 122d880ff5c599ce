"""A GEMM provider of another package, which really multiplies."""

import numpy as np

from compare.backends.base import Backend, Job
from compare.errors import Unsupported
from compare.measure.runner import Check, Description, Runner


class NumpyGemm(Backend):
    keys = {"scale": float}  # anything but 1 makes it wrong

    def job(self, spec, problem, context):
        if (problem.precision, problem.layout, problem.epilogue) != ("fp32", "best", "none"):
            raise Unsupported("it has only a plain fp32 product")
        sizes = [problem.b, problem.m, problem.n, problem.k]
        version = context.call("numpy_gemm:version", spec, of="numpy")
        config = {"sizes": sizes, "scale": spec.options.get("scale", 1.0), "flops": problem.flops}
        return Job("numpy_gemm:NumpyGemmRunner", config, facts={"versions": version})


def version(of):
    return {of: np.__version__}


class NumpyGemmRunner(Runner):
    def prepare(self):
        b, m, n, k = self.config["sizes"]
        random = np.random.default_rng(0)
        self.a, self.b = random.random((b, m, k), np.float32), random.random((b, k, n), np.float32)

    def run(self, copy):
        self.out = self.a @ self.b * self.config["scale"]

    def check(self):
        self.run(0)
        exact = self.a.astype(np.float64) @ self.b
        return Check(rel_error=float(np.linalg.norm(self.out - exact) / np.linalg.norm(exact)))

    def describe(self):
        return Description(columns={"own_flops": self.config["flops"]})
