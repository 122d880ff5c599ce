"""Every kernel that this process puts on an NVIDIA GPU, whichever runtime launched it. Worker side."""

import ctypes
import os
import struct
import sys
import time
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, byref, c_size_t, c_uint32, c_uint64, c_void_p
from functools import cache
from pathlib import Path

from compare.errors import StepFailed
from compare.worker.gpu_events import DeviceEvent, own_times_ms

_COPY, _FILL, _DRIVER_CALL, _RUNTIME_CALL, _KERNEL = 1, 2, 4, 5, 10
# The start of each kind of record, which CUDA 12 and 13 share: start, end, stream, correlation id and a kernel's name.
_KERNEL_RECORD = struct.Struct("=16xQQ16xI40xI8xQ")
_MEMORY_RECORD = struct.Struct("=16xQQ8xII")
_CALL_RECORD = struct.Struct("=8xQQ8xI")
_COPY_NAMES = {1: "Memcpy HtoD", 2: "Memcpy DtoH", 8: "Memcpy DtoD"}  # by the byte after a record's kind
_BUFFER_BYTES = 4 << 20
_FLUSH_ALL = 1
_PLACES = ("nvidia/cu[0-9]*/lib", "nvidia/cuda_cupti/lib", "lib", "lib64", "extras/CUPTI/lib64")


def device_events(
    work: Callable[[], object], wait: Callable[[], object], launches: bool = False
) -> list[DeviceEvent]:
    """The kernels and copies of `work`, in the order in which they ran. `wait` returns when the device is idle."""
    kinds = (_COPY, _FILL, _KERNEL, *((_DRIVER_CALL, _RUNTIME_CALL) if launches else ()))
    return _tracer().trace(work, wait, kinds)


class _Tracer:
    def __init__(self) -> None:
        self._library = _load()
        self._lent: dict[int, ctypes.Array[c_uint64]] = {}
        self._ran: list[tuple[int, int, int, int, str]] = []
        self._launched_ns: dict[int, int] = {}
        self._callbacks = (
            CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))(self._lend),
            CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)(self._take_back),
        )

    def trace(
        self, work: Callable[[], object], wait: Callable[[], object], kinds: tuple[int, ...]
    ) -> list[DeviceEvent]:
        self._ran, self._launched_ns = [], {}
        wait()
        self._call("cuptiActivityRegisterCallbacks", *self._callbacks)
        try:
            for kind in kinds:
                self._call("cuptiActivityEnable", kind)
            work()
            wait()
        finally:
            for kind in kinds:
                self._library.cuptiActivityDisable(kind)
            self._library.cuptiActivityFlushAll(_FLUSH_ALL)
        dropped = c_size_t()
        self._call("cuptiActivityGetNumDroppedRecords", None, 0, byref(dropped))
        if dropped.value or any(not 0 < start <= end for start, end, *_ in self._ran):
            raise StepFailed("CUPTI lost some of its records")
        offset_ns, ran = self._clock_offset_ns(), sorted(self._ran)
        return [
            DeviceEvent(name, time_ms, launched_ns=self._launched_ns.get(call, 0) + offset_ns)
            for (*_, call, name), time_ms in zip(ran, own_times_ms(each[:3] for each in ran), strict=True)
        ]

    def _clock_offset_ns(self) -> int:
        """To the wall clock, which is also CUPTI's, except under WSL."""
        now = c_uint64()
        before = time.time_ns()
        self._library.cuptiGetTimestamp(byref(now))
        return min(max(now.value, before), time.time_ns()) - now.value

    def _lend(self, address: ctypes.Array, size: ctypes.Array, most_records: ctypes.Array) -> None:
        buffer = (c_uint64 * (_BUFFER_BYTES // 8))()
        self._lent[ctypes.addressof(buffer)] = buffer
        address[0], size[0], most_records[0] = ctypes.addressof(buffer), _BUFFER_BYTES, 0

    def _take_back(self, context: int, stream: int, address: int, size: int, filled: int) -> None:
        record = c_void_p()
        arguments = c_void_p(address), c_size_t(filled), byref(record)
        while filled and not self._library.cuptiActivityGetNextRecord(*arguments):
            self._read(record.value or 0)
        self._lent.pop(address, None)

    def _read(self, record: int) -> None:
        def fields(layout: struct.Struct) -> tuple[int, ...]:
            return layout.unpack(ctypes.string_at(record, layout.size))

        kind, direction = struct.unpack("=IB", ctypes.string_at(record, 5))
        if kind == _KERNEL:
            start, end, stream, call, name = fields(_KERNEL_RECORD)
            self._ran.append((start, end, stream, call, demangled(ctypes.string_at(name))))
        elif kind in (_COPY, _FILL):
            start, end, stream, call = fields(_MEMORY_RECORD)
            title = _COPY_NAMES.get(direction, "Memcpy") if kind == _COPY else "Memset"
            self._ran.append((start, end, stream, call, title))
        elif kind in (_DRIVER_CALL, _RUNTIME_CALL):
            start, end, call = fields(_CALL_RECORD)
            self._launched_ns[call] = (start + end) // 2

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._library, function)(*arguments):
            text = ctypes.c_char_p()
            self._library.cuptiGetResultString(status, byref(text))
            raise StepFailed(f"{function} failed: {text.value.decode() if text.value else status}")


_tracer = cache(_Tracer)


def _load() -> ctypes.CDLL:
    """The newest that the interpreter's packages, the CUDA toolkit or the system has."""
    roots = [*filter(None, sys.path), sys.prefix, os.environ.get("CUDA_HOME", "/usr/local/cuda")]
    for name in ("libcupti.so.13", "libcupti.so.12"):
        files = [file for root in roots for place in _PLACES for file in Path(root).glob(f"{place}/{name}")]
        for file in (*files, name):
            try:
                return ctypes.CDLL(str(file))
            except OSError:
                continue
    raise StepFailed("CUPTI was not found; install nvidia-cuda-cupti (for CUDA 12, nvidia-cuda-cupti-cu12)")


@cache
def demangled(name: bytes) -> str:
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    # It would read any other name as that of a type.
    plain = demangle(name, None, None, None) if name.startswith(b"_Z") else None
    return (plain or name).decode(errors="replace")
