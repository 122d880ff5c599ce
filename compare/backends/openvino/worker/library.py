"""Imports OpenVINO with its telemetry off. Nothing else of ours may import it.

`import openvino` also imports its model converter, which reports the import to a web service unless the user
has opted out in their home folder. We use neither the converter nor its reporting package, and OpenVINO is
built to do without both. Marking them as absent works in every version and changes none of the user's settings.
"""

import importlib
import sys
from typing import Any

from compare.errors import Unsupported

REPORTING_MODULES = ("openvino_telemetry", "openvino.tools.ovc", "openvino.tools.mo")


def import_openvino() -> Any:
    for name in REPORTING_MODULES:
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    try:
        return importlib.import_module("openvino")
    except ImportError as error:
        raise Unsupported(f"this Python cannot import OpenVINO ({error}); install it there") from error
