"""The Ray actor: it holds one device of a node, receives the run's files, and relays for the agent."""

import os
import platform
import threading
from pathlib import Path

import psutil

from compare import cache
from compare.errors import InputError, naming_file
from compare.files.scratch import ScratchFolder
from compare.spread.link import LocalLink
from compare.worker.messages import Message, Request

_KIND = "received"
_GPU_CHOICES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")


class NodeActor:
    """Its calls come one at a time, except for `cut` and `close`."""

    def __init__(self) -> None:
        self._listening = threading.Lock()
        self._arriving: ScratchFolder | None = None

    def start(self, has_gpu: bool) -> tuple[str, str]:
        """Returns the device's name and the node's id."""
        import ray

        _undo_rays_variables(keep_gpu_choice=has_gpu)
        name = platform.node()
        if has_gpu:
            name += " GPU " + next((os.environ[key] for key in _GPU_CHOICES if os.environ.get(key)), "0")[:12]
        self._agent = LocalLink(name, {})
        return name, ray.get_runtime_context().get_node_id()

    def send(self, request: Request) -> None:
        self._agent.send(request)

    def next_message(self) -> Message:
        with self._listening:
            return self._agent.next_message()

    def cut(self) -> None:
        self._agent.cut()

    def close(self) -> None:
        """Ray ends an actor without letting it tidy up."""
        self.cut()
        with self._listening:
            self._agent.close()
        if self._arriving:
            self._arriving.close()

    def find(self, hashes: dict[str, str]) -> str | None:
        """The folder in which an earlier run left these files."""
        entry = cache.lookup(_KIND, hashes)
        return str(entry.folder) if entry else None

    def receive(self, name: str, piece: bytes) -> None:
        if self._arriving is None:
            self._arriving = ScratchFolder(cache.writable_cache_folder(_KIND))
        path = self._arriving.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with naming_file(path), path.open("ab") as file:
            file.write(piece)

    def keep(self, hashes: dict[str, str]) -> str:
        """Check the files that have been received, and return their folder."""
        arrived, self._arriving = self._arriving, None
        assert arrived is not None

        def move_in(folder: Path) -> None:
            for name, expected in hashes.items():
                if cache.key_hash([cache.file_hash(arrived.path / name)]) != expected:
                    raise InputError(f"{name} changed while the run was using it. Start the run again.")
            for item in arrived.path.iterdir():
                item.rename(folder / item.name)

        with arrived:
            return str(cache.cached(_KIND, hashes, move_in).folder)


def _undo_rays_variables(keep_gpu_choice: bool) -> None:
    """Ray limits an actor's threads, and hides the GPUs from one that has none. Its own process has neither."""
    of_node = psutil.Process(os.getppid()).environ()
    for name in ("OMP_NUM_THREADS", *(() if keep_gpu_choice else _GPU_CHOICES)):
        os.environ.pop(name, None)
        if name in of_node:
            os.environ[name] = of_node[name]
