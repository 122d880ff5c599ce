"""What the parent tells the `torch` runner."""

from compare.records import Json
from compare.worker.model_runner import ModelConfig

Winners = dict[str, str | None]  # by `layer_key`: the name of our tiles, or None for the vendor's GEMM


def layer_key(m: object, n: object, k: object, precision: object, epilogue: object) -> str:
    return f"{m}x{n}x{k} {precision} {epilogue}"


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
    winners: Winners | None
    gelu: str | None
    blas: str | None
    autotune: bool  # of torch.compile
    threads: int | None
    keep_float: list[str]  # nodes of the program
