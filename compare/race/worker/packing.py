"""Carries objects out of a script or a notebook, which a worker cannot import, to that worker."""

import functools
import linecache
import operator
import sys
from io import BytesIO
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any, cast

import cloudpickle
import torch

_PROTOCOL = 4  # from 5 on, a read-only array stays so, and could not be given fresh values
_LRU_CACHE: Any = type(functools.cache(abs))


def pack(value: object, path: Path) -> None:
    """With what it takes to load it: where its modules are, and the text of cells, from which Triton compiles."""
    folders = [str(Path(entry).absolute()) for entry in sys.path]
    cells = {name: entry for name, entry in linecache.cache.copy().items() if entry[1:2] == (None,)}
    path.with_suffix(".sources").write_bytes(cloudpickle.dumps((folders, cells)))
    pickler: Any = SimpleNamespace(__name__=__name__, Pickler=_Pickler)
    torch.save(value, path, pickler, _PROTOCOL)


def unpack(path: Path) -> Any:
    folders, cells = cloudpickle.loads(path.with_suffix(".sources").read_bytes())
    sys.path += [folder for folder in folders if folder not in sys.path]
    linecache.cache.update(cells)
    return torch.load(path, weights_only=False)


class _Pickler(cloudpickle.Pickler):
    """Builds again what pickle would refuse, or would turn into something that runs at another speed."""

    def reducer_override(self, value: Any) -> Any:
        kind = type(value).__name__
        if isinstance(value, FunctionType) and vars(value).get("_torchdynamo_wrapper_id") == id(value):
            cells = dict(zip(value.__code__.co_freevars, value.__closure__ or (), strict=True))
            return operator.call, (cells["self"].cell_contents, vars(value)["_torchdynamo_orig_callable"])
        if kind == "OptimizeContext":  # its own way forgets torch.compile's `dynamic`
            build, *rest = value.__reduce__()
            return functools.partial(build, dynamic=value._dynamic), *rest
        if isinstance(value, torch.jit.ScriptModule | torch.jit.ScriptFunction):
            return _load_script, (cast(Any, value).save_to_buffer(),)
        if isinstance(value, torch.nn.Module) and (compiled := vars(value).get("_compiled_call_impl")):
            build, arguments, state, *_ = cast(Any, value).__reduce_ex__(_PROTOCOL)
            return build, arguments, state | {"_compiled_call_impl": compiled}
        if kind == "JITFunction":
            options = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")
            build = functools.partial(
                cast(Any, type(value)), **{name: getattr(value, name) for name in options}
            )
            return build, (value.fn,)
        if isinstance(value, _LRU_CACHE) and (value.__module__ == "__main__" or "<" in value.__qualname__):
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _load_script(saved: bytes) -> Any:
    return torch.jit.load(BytesIO(saved))


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)
