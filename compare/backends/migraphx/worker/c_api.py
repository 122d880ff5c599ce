"""Programs in MIGraphX's C library, whose calls return a status and write their results first. Worker side."""

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from ctypes import POINTER, byref, c_bool, c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from typing import Any, TypedDict

import numpy as np

from compare.backends.migraphx.worker import elements
from compare.backends.migraphx.worker.loading import loaded
from compare.backends.migraphx.worker.memory import DeviceMemory, HostMemory
from compare.errors import StepFailed

_OUTPUT_PARAMETER = "#output_"
_POISON = 0xFF  # NaN in every float type


class ProgramFile(TypedDict):
    """What the driver is given, and what its flags have it do with that."""

    path: str
    is_onnx: bool
    is_compiled: bool
    shapes: dict[str, list[int]]
    target: str
    flags: list[str]


class Program(ExitStack):
    """Closing it frees what the library holds for it."""

    def __init__(self, file: ProgramFile) -> None:
        super().__init__()
        self._file = file
        path = os.fsencode(file["path"])
        if file["is_onnx"]:
            self._program = _own(self, "program", "parse_onnx", path, self._onnx_options())
        else:
            self._program = _own(self, "program", "load", path, _create(self, "file_options"))
        for precision in ("fp16", "bf16") if file["is_onnx"] else ():
            if f"--{precision}" in file["flags"]:
                _call(f"quantize_{precision}", self._program)

    def quantize_int8(self, batches: Iterable[Mapping[str, np.ndarray]]) -> None:
        with ExitStack() as held:
            options = _create(held, "quantize_int8_options")
            for batch in batches:
                parameters = self._parameters(batch, HostMemory(), held)
                _call("quantize_int8_options_add_calibration_data", options, parameters)
            _call("quantize_int8", self._program, self._target(), options)

    def compile(self) -> None:
        options, flags = _create(self, "compile_options"), self._file["flags"]
        _call("compile_options_set_offload_copy", options, c_bool("--enable-offload-copy" in flags))
        _call("compile_options_set_fast_math", options, c_bool("--disable-fast-math" not in flags))
        _call("compile_options_set_exhaustive_tune_flag", options, c_bool("--exhaustive-tune" in flags))
        _call("program_compile", self._program, self._target(), options)

    def save(self, path: str) -> None:
        _call("save", self._program, os.fsencode(path), _create(self, "file_options"))

    def run(self, inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        on_device = self._file["target"] == "gpu" and "--enable-offload-copy" not in self._file["flags"]
        memory = DeviceMemory() if on_device else HostMemory()
        with ExitStack() as held:
            parameters = self._parameters(inputs, memory, held)
            results = _own(held, "arguments", "program_run", self._program, parameters)
            _call("context_finish", _get(c_void_p, "program_experimental_get_context", self._program))
            return [
                _array(_get(c_void_p, "arguments_get", results, c_size_t(index)), memory)
                for index in range(_get(c_size_t, "arguments_size", results).value)
            ]

    def _parameters(self, inputs: Mapping[str, np.ndarray], memory: HostMemory, held: ExitStack) -> c_void_p:
        shapes = _own(held, "program_parameter_shapes", "program_get_parameter_shapes", self._program)
        names = (c_char_p * _get(c_size_t, "program_parameter_shapes_size", shapes).value)()
        _call("program_parameter_shapes_names", names, shapes)
        parameters = _create(held, "program_parameters")
        for name in names:
            shape = _get(c_void_p, "program_parameter_shapes_get", shapes, name)
            address = c_void_p(memory.put(_contents(name.decode(), shape, inputs), held))
            _call("program_parameters_add", parameters, name, _create(held, "argument", shape, address))
        return parameters

    def _onnx_options(self) -> c_void_p:
        options = _create(self, "onnx_options")
        for name, shape in self._file["shapes"].items():
            if shape:
                _call("onnx_options_set_input_parameter_shape", options, name.encode(), *_counted(shape))
        if "--debug-symbols" in self._file["flags"] and hasattr(
            loaded(), "migraphx_onnx_options_set_use_debug_symbols"
        ):
            _call("onnx_options_set_use_debug_symbols", options, c_bool(True))
        return options

    def _target(self) -> c_void_p:
        return _create(self, "target", self._file["target"].encode())


def ready_to_run(file: ProgramFile) -> Program:
    program = Program(file)
    if not file["is_compiled"]:
        program.compile()
    return program


def _contents(name: str, shape: c_void_p, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
    size = _get(c_size_t, "shape_bytes", shape).value
    if name not in inputs:
        if _OUTPUT_PARAMETER not in name:
            raise StepFailed(f"MIGraphX's program wants an input {name!r}, which the model does not list")
        return np.full(size, _POISON, np.uint8)
    data = elements.stored(inputs[name], _element(shape))
    if data.nbytes != size:
        raise StepFailed(
            f"MIGraphX's program takes {name!r} as {_sizes('lengths', shape)}, not {list(inputs[name].shape)}"
        )
    return data


def _array(argument: c_void_p, memory: HostMemory) -> np.ndarray:
    """A result may be a transposed or broadcast view of its buffer."""
    shape = _get(c_void_p, "argument_shape", argument)
    element, lengths = _element(shape), _sizes("lengths", shape)
    dtype = elements.storage(element)
    if 0 in lengths:
        return elements.values_of(np.empty(lengths, dtype), element)
    address = _get(c_void_p, "argument_buffer", argument).value
    data = memory.get(address, _get(c_size_t, "shape_bytes", shape).value)
    strides = [stride * dtype.itemsize for stride in _sizes("strides", shape)]
    return elements.values_of(np.ndarray(lengths, dtype, data, strides=strides), element)


def _element(shape: c_void_p) -> str:
    code = _get(c_int, "shape_type", shape).value
    element = dict(enumerate(elements.TYPES, _first_code())).get(code, "")
    if not element or element.startswith("fp8"):
        raise StepFailed(f"MIGraphX's program takes or gives {element or f'type {code}'}, which numpy lacks")
    return element


@cache
def _first_code() -> int:
    """That of bool. ROCm 7.1 moved the codes up by one, under the same soname: 2 is half before, and bool since."""
    with ExitStack() as held:
        return 1 if _get(c_size_t, "shape_bytes", _create(held, "shape", 2, *_counted([1]))).value == 2 else 2


def _sizes(which: str, shape: c_void_p) -> list[int]:
    count = c_size_t()
    return _get(POINTER(c_size_t), f"shape_{which}", byref(count), shape)[: count.value]


def _counted(sizes: list[int]) -> tuple[object, c_size_t]:
    return (c_size_t * len(sizes))(*sizes), c_size_t(len(sizes))


def _create(held: ExitStack, kind: str, *arguments: object) -> c_void_p:
    return _own(held, kind, f"{kind}_create", *arguments)


def _own(held: ExitStack, kind: str, function: str, *arguments: object) -> c_void_p:
    handle = _get(c_void_p, function, *arguments)
    held.callback(_call, f"{kind}_destroy", handle)
    return handle


def _get(result_type: Any, function: str, *arguments: object) -> Any:
    result = result_type()
    _call(function, byref(result), *arguments)
    return result


def _call(function: str, *arguments: object) -> None:
    # Not StepFailed, so that the message names the log in which the library has given its reason.
    if status := getattr(loaded(), f"migraphx_{function}")(*arguments):
        raise RuntimeError(f"migraphx_{function} failed with status {status}")
