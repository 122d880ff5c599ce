"""The back end `tuned`: for each problem, the solution that a tuned file holds."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from compare.devices.machine import Machine
from compare.errors import InputError, Unsupported
from compare.measure.backend import Backend, Job, torch_may_use_gpu
from compare.measure.context import Context
from compare.measure.registry import ChosenBackend, choose_backends, known_backends
from compare.measure.spec import KeyParser, Spec, file_or_set
from compare.ops.backends import TorchBackend
from compare.ops.registry import workload_of
from compare.ops.shape_files import shape_file
from compare.ops.tuned.arch import arch_of, compute_units_of
from compare.ops.tuned.tuned_file import ONLY_SOLUTION, Entry, Format, TunedFile

# A table is data: with keys such as python= or program=, a cell could start any program.
_BACKEND_NAME = re.compile(r"[\w-]+(:[\w-]+)?")


class Tuned(Backend[Any]):
    keys: ClassVar[Mapping[str, KeyParser]] = {"file": file_or_set, **TorchBackend.keys}

    def __init__(self, kind: str) -> None:
        self.op = workload_of(kind)

    def uses_gpu(self, spec: Spec, machine: Machine) -> bool:
        has_gpu = torch_may_use_gpu(spec, machine) or machine.has_amd_gpu
        return spec.options.get("device", "gpu" if has_gpu else "cpu") == "gpu"

    def validate(self, spec: Spec, all_specs: Sequence[Spec], machine: Machine) -> None:
        if "file" not in spec.options:
            raise InputError(f"-b {spec.text} needs its table. Add file=FILE, or use --tuned-file FILE.")
        self.entries, self._arch, self._warning = entries_here(
            spec.options["file"], self.op.tuned_format, spec, machine, self.uses_gpu(spec, machine)
        )

    def job(self, spec: Spec, problem: Any, context: Context) -> Job:
        if self._warning:
            context.say(self._warning)
            self._warning = ""
        entry = self.entries.get(problem.case().name)
        if entry is None:
            raise Unsupported(f"the tuned file has no valid row for this problem on {self._arch}")
        try:
            chosen = self._chosen(entry, spec, context.machine)
        except InputError as error:
            raise Unsupported(f"its row names {entry.sol_type} {entry.sol_id}: {error}") from None
        job = chosen.backend.job(chosen.spec, problem, context)
        columns = {**job.config.get("columns", {}), "sol_type": entry.sol_type, "sol_id": entry.sol_id}
        job.config = {**job.config, "columns": columns}
        return job

    def _chosen(self, entry: Entry, spec: Spec, machine: Machine) -> ChosenBackend:
        if not _BACKEND_NAME.fullmatch(entry.sol_type) or "," in entry.sol_id:
            raise InputError("that is no back end's name and id")
        known = known_backends(self.op.kind, self.op.backends)
        del known["tuned"]
        text = entry.sol_type if entry.sol_id == ONLY_SOLUTION else f"{entry.sol_type},sol={entry.sol_id}"
        (chosen,) = choose_backends([text], known, machine)
        shared = {key: value for key, value in spec.options.items() if key in chosen.backend.keys}
        own = chosen.spec
        return replace(
            chosen, spec=replace(spec, name=own.name, preset=own.preset, options=shared | own.options)
        )


def entries_here(
    name: str, format_: Format, spec: Spec, machine: Machine, on_gpu: bool
) -> tuple[dict[str, Entry], str, str]:
    """A file's rows for this device, by case; the device's title; and a warning about rows that cannot be read."""
    file = TunedFile(shape_file("tuned", name), format_)
    if not file.path.exists():
        raise InputError(
            f"{name} does not exist. Check the path, or write it with compare tune {format_.op}."
        )
    arch = arch_of(machine, on_gpu, spec)
    cu_num = compute_units_of(arch, spec)
    title, entries = _title(arch, cu_num), file.tuned_for("", cu_num) | file.tuned_for(arch, cu_num)
    warning = file.warning
    if not entries:
        others = ", ".join(dict.fromkeys(_title(entry.arch, entry.cu_num) for entry in file.entries()))
        raise InputError(
            f"{name} has no valid row for {title}{others and f', only for {others}'}. "
            f"Tune its problems here with compare tune {format_.op} --shapes {file.path}. {file.warning}".rstrip()
        )
    return entries, title, warning


def _title(arch: str, cu_num: int | None) -> str:
    return f"{arch} with {cu_num} compute units" if cu_num else arch
