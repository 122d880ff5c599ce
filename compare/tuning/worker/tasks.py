"""What the tuner asks of a worker, beyond the engine's own requests. Worker side."""

from contextlib import closing

from compare.plugins import resolve
from compare.records import Json


def list_solutions(runner: str, config: Json) -> list[str]:
    with closing(resolve(runner)(config)) as provider:
        return provider.solutions()


def compile_solutions(runner: str, config: Json, solutions: list[str]) -> None:
    with closing(resolve(runner)(config)) as provider:
        if hasattr(provider, "precompile"):
            provider.prepare()
            provider.precompile(solutions)


def gpu_arch() -> str:
    import torch

    gpu = torch.cuda.get_device_properties(0)
    return gpu.gcnArchName.partition(":")[0] if torch.version.hip else gpu.name
