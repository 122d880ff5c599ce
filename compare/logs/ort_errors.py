"""ONNX Runtime's error messages, less what helps only its own developers."""

import re

# The status code, and the C++ file and signature that come before the cause.
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:|\S+\.(?:cc|h|cpp):\d+ [^()]*\(.*?\)(?: const)? "
)


def cause_of(error: Exception | str) -> str:
    return " ".join(_NOISE.sub("", str(error)).split())[:600]
