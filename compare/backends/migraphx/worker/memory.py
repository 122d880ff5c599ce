"""The memory that a program's parameters and results lie in: the host's, or a GPU's through HIP. Worker side."""

import ctypes
import re
from contextlib import ExitStack
from ctypes import byref, c_char_p, c_size_t, c_void_p

import numpy as np

from compare.backends.migraphx.worker.loading import mapped
from compare.errors import StepFailed

_HIP = re.compile(r"libamdhip64\.so")
_TO_DEVICE, _TO_HOST = 1, 2


class HostMemory:
    def put(self, data: np.ndarray, held: ExitStack) -> int:
        """The address of these bytes, for as long as `held` is open."""
        held.callback(id, data)  # MIGraphX only borrows them
        return data.ctypes.data

    def get(self, address: int, size: int) -> np.ndarray:
        data = np.empty(size, np.uint8)
        ctypes.memmove(data.ctypes.data, address, size)
        return data


class DeviceMemory(HostMemory):
    def __init__(self) -> None:
        """Through the very HIP that MIGraphX has loaded, since no other knows its device."""
        if (path := mapped(_HIP)) is None:
            raise StepFailed("MIGraphX loaded no libamdhip64, so its GPU's memory cannot be reached")
        self._hip = ctypes.CDLL(str(path))
        self._hip.hipGetErrorString.restype = c_char_p

    def put(self, data: np.ndarray, held: ExitStack) -> int:
        address = c_void_p()
        self._call("hipMalloc", byref(address), c_size_t(max(data.nbytes, 1)))
        held.callback(self._hip.hipFree, address)
        self._call("hipMemcpy", address, c_void_p(data.ctypes.data), c_size_t(data.nbytes), _TO_DEVICE)
        self._call("hipDeviceSynchronize")  # MIGraphX's streams do not wait for a copy that is under way
        return address.value or 0

    def get(self, address: int, size: int) -> np.ndarray:
        data = np.empty(size, np.uint8)
        self._call("hipMemcpy", c_void_p(data.ctypes.data), c_void_p(address), c_size_t(size), _TO_HOST)
        return data

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._hip, function)(*arguments):
            raise StepFailed(f"{function} failed: {self._hip.hipGetErrorString(status).decode()}")
