"""Finds a model's class in the transformers library. Code that comes with a model is never run."""

import functools
import importlib
import importlib.util
import sys
from typing import Any
from unittest.mock import MagicMock

import transformers

from compare.errors import InputError
from compare.records import Json

_TIMM_IMPORTS = ("", ".datasets", ".ops", ".ops.misc", ".transforms", ".transforms.functional")


def model_class(model_type: str, architecture: str | None) -> Any:
    _admit_timm()
    if model_type not in transformers.CONFIG_MAPPING:
        raise InputError(
            f"transformers {transformers.__version__} has no architecture {model_type!r}, and compare never runs "
            "a model's own code. Upgrade transformers, or export the model yourself and give the file."
        )
    kind = getattr(transformers, architecture or "AutoModel", None)
    if not hasattr(kind, "from_config") and not (
        isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)
    ):
        raise InputError(
            f"transformers {transformers.__version__} has no model class {architecture!r}, and compare never runs "
            "a model's own code. Export the model yourself, and give the file."
        )
    return kind


def settings_of(model_type: str, config: Json) -> Any:
    return transformers.AutoConfig.for_model(model_type, **config)


@functools.cache
def _admit_timm() -> None:
    """timm imports torchvision, which not every build of torch has, but only its data loaders use it."""
    if importlib.util.find_spec("torchvision") or not importlib.util.find_spec("timm"):
        return
    stand_in = MagicMock(FrozenBatchNorm2d=type("FrozenBatchNorm2d", (), {}))
    stand_in.transforms = stand_in
    names = [f"torchvision{part}" for part in _TIMM_IMPORTS]
    importlib.import_module("torch._dynamo")  # which would take the stand-in for the library
    sys.modules.update(dict.fromkeys(names, stand_in))
    try:
        importlib.import_module("timm.data")
    finally:
        for name in names:
            del sys.modules[name]
    checks = transformers.utils.import_utils
    checks.is_timm_available = transformers.utils.is_timm_available = lambda: True
    checks.BACKENDS_MAPPING["timm"] = (checks.is_timm_available, "")
