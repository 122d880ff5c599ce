"""BERT at batch 64 on a GPU: our presets beside the transformers model as anyone would run it.

    python benchmarks/bert_gpu.py

All sides run in this process, in paired rounds, on seeded weights. The plain model drops a mask of ones, so
where a mask is compared, it gets one with a padded token.
"""

import random
import tempfile
from itertools import islice
from pathlib import Path

import torch
import transformers

from compare.analysis import statistics
from compare.backends.torch.worker.runner import TorchRunner
from compare.devices.machine import Machine
from compare.measure.context import Context
from compare.measure.registry import choose_backends
from compare.measure.schedule import balanced_orders
from compare.model.catalogue import load_entry
from compare.model.problem import ModelOptions
from compare.model.workload import ModelWorkload
from compare.records import Round
from compare.render.text import ratio, ratio_range
from compare.worker.runner import Runner
from compare.worker.timers import timer_for

BATCH, ROUNDS, ROUND_S = 64, 12, 0.1
PLAIN, VENDOR = "plain eager", "torch:vendor"
SPECS = [f"{VENDOR},check=off", "torch:triton,check=off", "torch:triton,precision=int8,check=off"]


class PlainEager(Runner):
    timer = "events"

    def __init__(self, inputs: dict) -> None:
        config = transformers.BertConfig(**load_entry("bert").config)
        with torch.device("cuda"):
            self.model = transformers.BertModel(config).half().eval()
        self.inputs = {name: torch.from_numpy(array).cuda() for name, array in inputs.items()}
        if "attention_mask" in self.inputs:
            self.inputs["attention_mask"][0, -1] = 0

    @torch.inference_mode()
    def run(self, copy: int) -> None:
        self.model(**self.inputs)


def runners(mask: bool, context: Context) -> dict[str, Runner]:
    workload = ModelWorkload("bert", [BATCH], ModelOptions(random_weights=True, mask=mask))
    chosen = choose_backends(SPECS, workload.backends, context.machine)
    (case,) = workload.cases(["fp16"], [side.spec for side in chosen], on_gpu=True)
    jobs = {
        side.spec.label.removesuffix(",check=off"): side.backend.job(
            side.spec, workload.problem(case, side.spec, context), context
        )
        for side in chosen
    }
    ours = {label: TorchRunner(job.config) for label, job in jobs.items()}
    return {PLAIN: PlainEager(ours[VENDOR].inputs), **ours}


def paired_rounds(sides: dict[str, Runner]) -> dict[str, list[Round]]:
    timers = []
    for runner in sides.values():
        runner.prepare()
        timers.append(timer_for(runner))
        timers[-1].warm_up()
    rounds = [[] for _ in timers]
    for index, order in enumerate(islice(balanced_orders(len(timers), random.Random(0)), ROUNDS)):
        for side in order:
            rounds[side].append(Round(0, index, timers[side].round(ROUND_S)))
    return dict(zip(sides, rounds, strict=True))


def main() -> None:
    print(torch.cuda.get_device_name(), "torch", torch.__version__, "transformers", transformers.__version__)
    with tempfile.TemporaryDirectory() as logs:
        context = Context(Machine(), Path(logs), timeout_s=600, say=print)
        for mask in (True, False):
            rounds = paired_rounds(runners(mask, context))
            print("With a mask" if mask else "Without a mask")
            for label, own in rounds.items():
                baseline = PLAIN if label in (PLAIN, VENDOR) else VENDOR
                speedup = statistics.speedup(rounds[baseline], own, "shared")
                against = (
                    "" if label == PLAIN else f"{ratio(speedup.value)} {baseline} ({ratio_range(speedup)})"
                )
                print(f"  {label:28} {statistics.time_ms(own).value:6.2f} ms  {against}")
        context.close()


if __name__ == "__main__":
    main()
