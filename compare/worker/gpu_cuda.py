"""A stream of CUDA's own driver, for a runtime other than PyTorch to queue its work on. Worker side."""

import contextlib
import ctypes
import struct
import traceback
import weakref
from collections.abc import Callable
from ctypes import byref, c_float, c_int, c_size_t, c_uint64, c_void_p
from functools import cache

from compare.errors import StepFailed

NO_GRAPH_NOTE = "its time includes launch delay, since it cannot run as a CUDA graph: {}"
_NON_BLOCKING = 1
_STRICT_CAPTURE = 0  # a call that a replay would leave out, such as an allocation, fails the capture
_L2_BYTES = 38
_COPY_NODE, _HOST_NODE = 1, 3
_COPY_BYTES, _COPY_SOURCE = 200, struct.Struct("40xQQ")  # CUDA_MEMCPY3D; its host and device addresses
_MEMORY_TYPE = 2


class CudaStream:
    """The `GpuStream` of the timers. It makes the device's primary context current, which runtimes share."""

    def __init__(self, device_index: int = 0) -> None:
        self._device, context, self._stream = c_int(), c_void_p(), c_void_p()
        _call("cuInit", 0)
        _call("cuDeviceGet", byref(self._device), device_index)
        _call("cuDevicePrimaryCtxRetain", byref(context), self._device)
        _call("cuCtxSetCurrent", context)
        _call("cuStreamCreate", byref(self._stream), _NON_BLOCKING)

    @property
    def address(self) -> int:
        return self._stream.value or 0

    @property
    def device_name(self) -> str:
        name = ctypes.create_string_buffer(256)
        _call("cuDeviceGetName", name, len(name), self._device)
        return name.value.decode()

    @property
    def cache_bytes(self) -> int:
        size = c_int()
        _call("cuDeviceGetAttribute", byref(size), _L2_BYTES, self._device)
        return size.value

    def wait(self) -> None:
        """For all streams, since a runtime copies on others."""
        _call("cuCtxSynchronize")

    def event(self) -> "_Event":
        return _Event(self._stream)

    def capture(
        self, run: Callable[[int], object], calls: int, copies: int = 1, is_first: bool = True
    ) -> "_Graph":
        """Raises StepFailed unless a replay would do all that the calls did on the device."""
        for copy in range(copies if is_first else 0):
            run(copy)  # its first call may allocate
        graph = c_void_p()
        _call("cuStreamBeginCapture_v2", self._stream, _STRICT_CAPTURE)
        try:
            for call in range(calls):
                run(call % copies)
        finally:
            status = _driver().cuStreamEndCapture(self._stream, byref(graph))
        _require("cuStreamEndCapture", status)
        try:
            if any(map(_needs_the_host, _nodes(graph))):
                raise StepFailed("a step of it runs on the host, or reads memory that the host will reuse")
            return _Graph(graph, self._stream)
        finally:
            _call("cuGraphDestroy", graph)

    def try_capture(self, run: Callable[[int], object]) -> tuple["_Graph | None", str]:
        """A graph of one warm call, or else what stands in its way."""
        try:
            return self.capture(run, 1, is_first=False), ""
        except Exception:
            traceback.print_exc()
            with contextlib.suppress(Exception):
                run(0)  # CUDA may report the capture's error once more
            return None, "one of its steps needs the host"

    def make_room(self, graphs: object) -> None:
        """Its graphs own no memory."""


class _Event:
    def __init__(self, stream: c_void_p) -> None:
        self._stream, self._event = stream, c_void_p()
        _call("cuEventCreate", byref(self._event), 0)
        weakref.finalize(self, _driver().cuEventDestroy_v2, self._event).atexit = False

    def record(self) -> None:
        _call("cuEventRecord", self._event, self._stream)

    def synchronize(self) -> None:
        _call("cuEventSynchronize", self._event)

    def elapsed_time(self, end: "_Event") -> float:
        time_ms = c_float()
        _call("cuEventElapsedTime", byref(time_ms), self._event, end._event)
        return time_ms.value


class _Graph:
    def __init__(self, graph: c_void_p, stream: c_void_p) -> None:
        self._stream, self._runnable = stream, c_void_p()
        _call("cuGraphInstantiateWithFlags", byref(self._runnable), graph, c_uint64(0))
        weakref.finalize(self, _driver().cuGraphExecDestroy, self._runnable).atexit = False

    def replay(self) -> None:
        _call("cuGraphLaunch", self._runnable, self._stream)


def _nodes(graph: c_void_p) -> list[c_void_p]:
    count = c_size_t()
    _call("cuGraphGetNodes", graph, None, byref(count))
    nodes = (c_void_p * count.value)()
    if count.value:
        _call("cuGraphGetNodes", graph, nodes, byref(count))
    return [c_void_p(node) for node in nodes]


def _needs_the_host(node: c_void_p) -> bool:
    kind = c_int()
    _call("cuGraphNodeGetType", node, byref(kind))
    if kind.value != _COPY_NODE:
        return kind.value == _HOST_NODE
    copy = ctypes.create_string_buffer(_COPY_BYTES)
    _call("cuGraphMemcpyNodeGetParams", node, copy)
    on_host, on_device = _COPY_SOURCE.unpack_from(copy)
    # The driver knows only device memory and pinned memory.
    return bool(_driver().cuPointerGetAttribute(byref(c_int()), _MEMORY_TYPE, c_uint64(on_device or on_host)))


def _call(function: str, *arguments: object) -> None:
    _require(function, getattr(_driver(), function)(*arguments))


def _require(function: str, status: int) -> None:
    if status:
        text = ctypes.c_char_p()
        _driver().cuGetErrorString(status, byref(text))
        raise StepFailed(f"CUDA's {function} failed: {text.value.decode() if text.value else status}")


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")
