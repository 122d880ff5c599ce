"""How close sound models come to being called wrong: the limit that each side needs, beside the one that it has.

python benchmarks/check_margins.py bert gpt2 -b ort,precision=int8 -b torch:vendor,precision=bf16 [--batch 4]
"""

import argparse
import sys
import tempfile
from pathlib import Path

from compare.errors import StepFailed, Unsupported
from compare.measure.context import Context
from compare.measure.run import Options, PlannedRun
from compare.model.problem import ModelOptions
from compare.model.workload import ModelWorkload
from compare.worker.serve import Requests


def margins(model: str, arguments: argparse.Namespace, logs: Path) -> int:
    """Returns how many sides are wrong."""
    options = ModelOptions(random_weights=arguments.random_weights, text=arguments.text, seq=arguments.seq)
    workload = ModelWorkload(model, [arguments.batch], options)
    run = PlannedRun(workload, Options(arguments.backends, ["fp32"]))
    (case,), wrong = run.cases, 0
    context = Context(run.machine, logs, 1800, lambda text: None)
    for chosen in run.backends:
        spec = chosen.spec
        try:
            problem = workload.problem(case, spec, context)
            job = chosen.backend.job(spec, problem, context)
            worker = context.worker(spec.name, "side", spec)
            worker.ask(Requests.load, "side", job.runner, job.config)
            worker.ask(Requests.prepare, "side")
            check = worker.ask(Requests.check, "side")
            worker.ask(Requests.unload, "side")
        except (Unsupported, StepFailed) as error:
            print(f"{case.name} | {spec.label} | not run: {error}", flush=True)
            continue
        limit = workload.error_floor(case, problem.precision)
        wrong += bool(check.fault) or max(check.rel_error or 0, check.needs) > limit
        print(
            f"{case.name} | {spec.label} | limit {limit:g} | error {check.rel_error or 0:.3g} | "
            f"parts need {check.needs:.3g} | {check.fault or check.finding}",
            flush=True,
        )
    context.close()
    return wrong


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("-b", dest="backends", action="append", required=True)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--seq", type=int)
    parser.add_argument("--text", type=Path)
    parser.add_argument("--random-weights", action="store_true")
    parsed = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(sum(margins(model, parsed, Path(folder)) for model in parsed.models) > 0)
