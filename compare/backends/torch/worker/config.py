"""What the parent tells the `torch` runner."""

from compare.records import Json
from compare.worker.model_runner import ModelConfig


class TorchConfig(ModelConfig):
    """None stands for a key that the spec does not give."""

    program: str
    preset: str
    device: str | None
    fuse: bool
    graph: bool
    max_k: int | None
    rule: Json | str | None  # its tree for this precision, as rule.json spells it
    triton_is_candidate: bool  # in the rule
    gelu: str | None
    blas: str | None
    autotune: bool  # of torch.compile
    threads: int | None
    keep_float: list[str]  # nodes of the program
