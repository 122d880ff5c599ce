"""A function of PyTorch's that chooses among its implementations, and proof of its choice. Worker side."""

import re
from typing import ClassVar

from torch.autograd import profiler

from compare.ops.worker.runner import Problem
from compare.ops.worker.torch_device import TorchRunner
from compare.worker.runner import Description


class AtenRunner(TorchRunner[Problem]):
    allocates = True
    operators: ClassVar[str]  # a pattern for the operators of the function, its implementations included

    def describe(self) -> Description:
        with profiler.profile() as recording:
            self.run(0)
        assert recording.kineto_results is not None
        events = sorted(recording.kineto_results.events(), key=lambda event: event.start_ns())
        names = [event.name() for event in events if re.fullmatch(self.operators, event.name())]
        self.description.columns["operator"] = names[-1] if names else None  # the innermost
        return self.description
