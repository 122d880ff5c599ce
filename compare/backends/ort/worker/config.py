"""What the parent tells the `ort` runner and the conversion."""

from compare.model.worker.rewrite.recipe import Lowering
from compare.records import Json
from compare.worker.model_runner import ModelConfig


class Recipe(Lowering):
    """How to derive the file that runs from the source file."""

    fuse: bool
    mask_batches: list[str]  # all the inputs that it will get, if its masks are to become lengths and a flag


class OrtConfig(ModelConfig):
    model: str  # the derived file
    node_map: str  # empty for a side that is not profiled
    settings: Json  # the fields of session.Settings
    quantized: int  # how many products and convolutions the file was given in int8
    graph: bool  # on CUDA, replay a captured graph where the model allows
    fuse: bool
    sites: dict[str, list[str]]  # by kind, a node of each block that should be fused
