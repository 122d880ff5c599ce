"""What the parent tells the `ort` runner and the conversion."""

from typing import TypedDict

from compare.records import Json
from compare.worker.model_runner import ModelConfig


class Recipe(TypedDict):
    """How to derive the file that runs from the source file."""

    fed: list[str]  # the inputs that get values
    convert: str  # the precision to give an fp32 model, or empty
    fuse: bool
    weight_bits: int


class OrtConfig(ModelConfig):
    model: str  # the derived file
    node_map: str
    settings: Json  # the fields of session.Settings
    nvidia_model: str  # the machine's, since ONNX Runtime does not name its GPU
    fuse: bool
    sites: dict[str, list[str]]  # by kind, a node of each block that should be fused
