"""A connection to a running Ray cluster, and links to agents on its nodes. Ray does all the placing."""

import contextlib
import logging
import os
import signal
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Concatenate
from urllib.parse import urlsplit

from compare.errors import InputError, StepFailed
from compare.measure.run_files import Bundle, RunFiles
from compare.spread.agent import Agent, source_fingerprint
from compare.spread.link import Link
from compare.spread.ray_node import NodeActor
from compare.worker.messages import Arguments, Message, Reply, Request

_PIECE_BYTES = 32 << 20
_CONNECT_S = 10
_TIDYING_S = 40
_HEAD_RETURNS_S = 60  # as long as Ray's nodes wait for it
_PROBE_EVERY_S = 5
_START_ONE = "Give the HOST:PORT that `ray start --head` printed, or auto on one of the cluster's nodes."


@dataclass(frozen=True)
class Node:
    id: str
    name: str
    cpus: float
    gpus: int
    gpu_resource: str  # Ray's own name for the kind of GPU, where it knows it


class Cluster:
    def __init__(self, address: str) -> None:
        _require_reachable(address)
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        os.environ["RAY_IGNORE_UNHANDLED_ERRORS"] = "1"  # a link that is cut does not wait for its answer
        # Without its head, Ray would end this process with status 1, which here means that a gate tripped.
        os.environ.setdefault("RAY_gcs_rpc_server_reconnect_timeout_s", "600")
        try:
            import ray
        except ImportError:
            raise InputError(
                '--ray needs Ray. Install compare with its extra: pip install ".[ray]"'
            ) from None
        self.ray: Any = ray
        on_termination = signal.getsignal(signal.SIGTERM)
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (OSError, RuntimeError, ValueError) as error:
            cause = str(error).strip().splitlines()[0].rstrip(".")
            raise InputError(f"cannot join the Ray cluster at {address}: {cause}. {_START_ONE}") from None
        finally:
            signal.signal(signal.SIGTERM, on_termination)  # Ray's own would skip our tidying
        self.deliveries: dict[str, threading.Lock] = defaultdict(threading.Lock)  # one at a time to each node
        self.left_out: set[str] = set()  # the ids of nodes that get no more links
        self.actor_class = ray.remote(NodeActor)
        self.has_lost_its_head = False
        head = ray.get_runtime_context().gcs_address if "://" not in address else address
        threading.Thread(target=self._watch_head, args=[head], daemon=True).start()

    def nodes(self) -> list[Node]:
        """Those that take work."""
        return [
            Node(
                node["NodeID"],
                node["NodeManagerHostname"],
                resources["CPU"],
                int(resources.get("GPU", 0)),
                next((name for name in resources if name.startswith("accelerator_type:")), ""),
            )
            for node in self.ray.nodes()
            for resources in [node["Resources"]]
            if node["Alive"] and resources.get("CPU")
        ]

    def link_to_gpu(self, like: Node) -> Link:
        resources = {like.gpu_resource: 0.001} if like.gpu_resource else {}
        return self._link(num_gpus=1, num_cpus=min(1, like.cpus // like.gpus), resources=resources)

    def link_to_node(self, like: Node) -> Link:
        """All of a node's CPUs, so that Ray puts nothing beside the timing."""
        return self._link(num_cpus=like.cpus)

    def link_for_planning(self, node: Node) -> Link:
        """It takes no resources, and so does not wait for a busy node."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        here = NodeAffinitySchedulingStrategy(node.id, soft=False)
        return RayLink(self, num_cpus=0, scheduling_strategy=here)

    def _watch_head(self, address: str) -> None:
        try:
            _require_reachable(address)
        except InputError:
            return  # it is reached through a proxy
        answered_at = time.monotonic()
        while time.monotonic() - answered_at < _HEAD_RETURNS_S:
            time.sleep(_PROBE_EVERY_S)
            with contextlib.suppress(InputError):
                _require_reachable(address)
                answered_at = time.monotonic()
        self.has_lost_its_head = True

    def _link(self, **needs: Any) -> Link:
        elsewhere = {"ray.io/node-id": f"!in({','.join(sorted(self.left_out))})"} if self.left_out else None
        return RayLink(self, label_selector=elsewhere, **needs)


class RayLink(Link):
    def __init__(self, cluster: Cluster, **needs: Any) -> None:
        self.name = "a node"
        self._cluster, self._has_gpu = cluster, "num_gpus" in needs
        self._actor = cluster.actor_class.options(max_concurrency=3, **needs).remote()
        self.node_id = ""  # once its agent has started
        self._is_cut = False

    def start(self, run_files: RunFiles) -> dict[str, str]:
        self.name, self.node_id = self._call(NodeActor.start, self._has_gpu)
        if self.ask(Agent.fingerprint) != source_fingerprint():
            raise InputError(f"{self.name} has another build of compare. Install the same one on every node.")
        with self._cluster.deliveries[self.name.partition(" ")[0]]:
            delivered = {name: self._deliver(bundle) for name, bundle in run_files.bundles.items()}
        return run_files.programs | delivered

    def send(self, request: Request) -> None:
        self._call(NodeActor.send, request)

    def next_message(self) -> Message:
        return self._call(NodeActor.next_message)

    def cut(self) -> None:
        self._is_cut = True
        if self.node_id:
            self._begin(NodeActor.cut)

    def close(self) -> None:
        ray = self._cluster.ray
        with contextlib.suppress(ray.exceptions.RayError):
            if self.node_id and not self._cluster.has_lost_its_head:
                ray.get(self._begin(NodeActor.close), timeout=_TIDYING_S)
        with contextlib.suppress(ray.exceptions.RayError):
            if not self._cluster.has_lost_its_head:
                ray.kill(self._actor)

    def _deliver(self, bundle: Bundle) -> str:
        folder = self._call(NodeActor.find, bundle.hashes)
        if folder is None:
            for name in bundle.hashes:
                with (bundle.root / name).open("rb") as file:
                    self._call(NodeActor.receive, name, file.read(_PIECE_BYTES))  # also creates an empty file
                    while piece := file.read(_PIECE_BYTES):
                        self._call(NodeActor.receive, name, piece)
            folder = self._call(NodeActor.keep, bundle.hashes)
        return f"{folder}/{bundle.path.relative_to(bundle.root)}"

    def _begin(self, method: Callable[..., object], *args: object, **kwargs: object) -> Any:
        return getattr(self._actor, method.__name__).remote(*args, **kwargs)

    def _call(
        self,
        method: Callable[Concatenate[NodeActor, Arguments], Reply],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Reply:
        ray = self._cluster.ray
        try:
            answer = self._begin(method, *args, **kwargs)
            while not (self._is_cut or self._cluster.has_lost_its_head):
                with contextlib.suppress(ray.exceptions.GetTimeoutError):
                    return ray.get(answer, timeout=1)
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except ray.exceptions.RayError as error:
            if "No module named" in str(error):
                raise InputError(
                    "a node cannot import compare. Install it beside Ray on every node."
                ) from None
            raise StepFailed("its node or its Ray actor has died") from error
        raise StepFailed("it was let go" if self._is_cut else "the cluster's head node no longer answers")


def _require_reachable(address: str) -> None:
    """Ray would retry for minutes, or for `local` start a cluster of its own."""
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), _CONNECT_S).close()
    except ValueError:
        raise InputError(f"--ray expects an address, not {address!r}. {_START_ONE}") from None
    except OSError as error:
        raise InputError(
            f"no Ray cluster answers at {address}: {error.strerror or error}. {_START_ONE}"
        ) from None
