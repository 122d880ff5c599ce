"""What the MIGraphX back end for models and those for ops share. Parent side."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import ClassVar
from weakref import WeakKeyDictionary

from compare import privacy
from compare.analysis.statistics import MIN_ROUNDS
from compare.backends.migraphx.driver import ROCM_6_1, ROCM_7_0, find_driver
from compare.backends.migraphx.library import Library
from compare.backends.migraphx.programs import Compiler, Program
from compare.backends.migraphx.sides import ck_refusal, left_out_ck
from compare.backends.migraphx.switches import BRANCH_SWITCHES, PRESETS, preset_switches
from compare.backends.migraphx.worker.c_api import ProgramFile
from compare.backends.migraphx.worker.commands import Commands
from compare.backends.migraphx.worker.runner import LEAST_TIMING_S, MigraphxConfig, MigraphxRunner
from compare.cache import key_hash
from compare.devices import rocm
from compare.devices.machine import Machine
from compare.errors import InputError, Unsupported
from compare.logs.migraphx_names import classify
from compare.logs.provider_times import LIBRARY_NAMES
from compare.measure.backend import Backend, Job, Problem
from compare.measure.context import Context
from compare.measure.spec import KeyParser, Spec, existing_file, on_off, one_of, program
from compare.records import Category, Json
from compare.worker.program import ONLY_ROCBLAS, TIMEOUT_SHARE, split_flags
from compare.worker.runner import Check

# Runs a program in the library under those switches, and returns the fields of a Check.
Judge = Callable[[ProgramFile, dict[str, str]], Json]


@dataclass
class Source:
    """An ONNX file, and how the driver is to read it."""

    name: str
    path: str
    content_hash: str  # also of what it is calibrated on
    shapes: dict[str, list[int]]
    fills: dict[str, int]
    batch: int
    precision_flags: list[str] = field(default_factory=list)
    is_int8: bool = False
    # As in Commands.
    arguments: dict[str, str] = field(default_factory=dict)
    calibration: dict[str, str] = field(default_factory=dict)
    quantized: str | None = None


class DriverBackend(Backend[Problem]):
    presets: ClassVar[Sequence[str]] = PRESETS
    keys: ClassVar[Mapping[str, KeyParser]] = {
        "driver": program,
        "library": existing_file,
        "target": one_of("gpu", "cpu", "ref"),
        "tune": on_off,
        "verify": on_off,
        "args": split_flags,
        "large-k": on_off,
        "fuse": on_off,
    }
    contested: ClassVar[Category] = "gemm"  # the kernels whose provider a preset names
    # Whether a side still runs when that provider took none of them.
    allows_fallback: ClassVar[bool] = True
    announces_compiling: ClassVar[bool] = True
    least_case_s = (1 + MIN_ROUNDS) * LEAST_TIMING_S  # a launch to warm up, and one for each round
    # For each run: the first spec that came to each configuration.
    _first_specs: ClassVar[WeakKeyDictionary[Context, dict[str, Spec]]] = WeakKeyDictionary()

    def validate(self, spec: Spec, all_specs: Sequence[Spec], machine: Machine) -> None:
        if len({other.options.get("tune", True) for other in all_specs if other.name == spec.name}) > 1:
            raise InputError(
                "tune= must be on for every MIGraphX side or off for every one: untuned CK is one arbitrary kernel. "
                "To measure tuning itself, set tune=off on all and add args=--exhaustive-tune to one."
            )
        environment = {**os.environ, **spec.env}
        self.driver = find_driver(spec.options.get("driver"), environment)
        self.library = Library(self.driver, spec)
        self.takes_arguments = "--load-arg" in self.driver.flags
        self.beside_other_runtimes = any(other.name != spec.name for other in all_specs)
        self._on_gpu = self.uses_gpu(spec, machine)
        self._gpu = rocm.current_gpu(environment) if self._on_gpu else None
        self._arch = self._gpu.arch if self._gpu else ""
        self._notes = rocm.gpu_notes(environment) if self._on_gpu else []
        try:
            self._preset_switches = preset_switches(
                spec.preset, self.driver.version, self._arch, self.contested
            )
        except Unsupported as error:
            found = f"{self.driver.path} is {self.driver.version_text}"
            raise InputError(
                f"-b {spec.text}: {error}, and {found}. Choose another preset or driver."
            ) from None
        self._ck_refusal: str | None = None
        self._notes += left_out_ck(spec, all_specs, machine)

    def uses_gpu(self, spec: Spec, machine: Machine) -> bool:
        return _target(spec) == "gpu"

    def require_provider(self, spec: Spec, context: Context) -> None:
        """Before any long work."""
        if spec.preset == "ck" and self._ck_refusal is None:
            log = context.log_file(f"ck-trial.{spec.label}")
            self._ck_refusal = ck_refusal(self.driver, context.machine, _target(spec), spec.env, log)
        if self._ck_refusal:
            raise Unsupported(self._ck_refusal)

    def compiler(self, context: Context) -> Compiler:
        return Compiler.on(self.driver, self._gpu, context.machine, context.say)

    def driver_job(self, spec: Spec, source: Source, context: Context, judge: Judge) -> Job:
        """Compile, or find in the cache; refuse a configuration that is not what its name says; check its outputs."""
        commands, compiler = self._commands(spec, source, context), self.compiler(context)

        def build(commands: Commands) -> Program:
            what = f"{source.name} for {spec.label}"
            return compiler.compiled(commands, source.content_hash, what, self.announces_compiling)

        self._refuse_second_name(spec, commands, source, context, [])
        built = build(commands)
        _refuse_idle_keys(spec, commands, built, build)
        self._refuse_second_name(spec, commands, source, context, built.unused_switches)
        if not self.allows_fallback and spec.preset in LIBRARY_NAMES and self._on_gpu:
            _refuse_fallback(spec.preset, built, self.contested)
        check = Check(checked="unchecked")
        if spec.check and (refusal := self.library.refusal(context)):
            check.note = refusal
        elif spec.check:
            check = Check(**judge(_program_file(spec, commands, built.path), commands.switches))
        job = self._job(spec, commands, built, check, source.is_int8)
        job.cold_build_s = built.cold_build_s
        if check.checked == "checked":
            job.facts["library"] = self.library.path
            if not built.path:
                job.notes.append(
                    "MIGraphX cannot load this program, so each launch and the check compiled it"
                )
        return job

    def source_file(self, spec: Spec, source: Source, context: Context) -> ProgramFile:
        return _program_file(spec, self._commands(spec, source, context), None)

    def _commands(self, spec: Spec, source: Source, context: Context) -> Commands:
        own = {name: value for name, value in spec.env.items() if name.startswith("MIGRAPHX_")}
        from_keys = {
            switch: "1" for key, (value, switch) in BRANCH_SWITCHES.items() if spec.options.get(key) is value
        }
        common, for_perf = _split_arguments(spec.options.get("args", []))
        naming = ["--debug-symbols"] if "--debug-symbols" in self.driver.flags else []
        return Commands(
            driver=self.driver.path,
            model=source.path,
            shapes=source.shapes,
            fills=source.fills,
            common_flags=["--batch", str(source.batch), f"--{_target(spec)}", *naming, *common],
            precision_flags=source.precision_flags,
            perf_flags=for_perf,
            tune=spec.options.get("tune", True),
            switches=_less(self._preset_switches, list(spec.env))
            | from_keys
            | _less(own, ["MIGRAPHX_DRIVER"]),
            environment=_less(spec.env, list(own)),
            log=str(context.log_file(f"{source.name[-60:]}.{spec.label}")),
            timeout_s=context.timeout_s * TIMEOUT_SHARE,
            arguments=source.arguments,
            calibration=source.calibration,
            quantized=source.quantized,
        )

    def _refuse_second_name(
        self, spec: Spec, commands: Commands, source: Source, context: Context, unused: list[str]
    ) -> None:
        effective = _less(
            commands.switches, [*(switch.partition("=")[0] for switch in unused), *ONLY_ROCBLAS]
        )
        compared = replace(commands, switches=effective)
        key = key_hash(self.compiler(context).configuration(compared, source.content_hash))
        first = self._first_specs.setdefault(context, {}).setdefault(key, spec)
        if _requested(first) != _requested(spec):
            cause = (
                f"the driver ignored {', '.join(unused)}"
                if unused
                else "on this driver their switches come to the same"
            )
            raise Unsupported(f"it is the same configuration as {first.label}: {cause}")

    def _job(self, spec: Spec, commands: Commands, built: Program, check: Check, is_int8: bool) -> Job:
        notes = list(self._notes)
        if built.unused_switches:
            notes.append(f"the driver ignored {', '.join(built.unused_switches)}")
        inherited = privacy.switches(spec.env)
        stray = [name for name in inherited if name.startswith("MIGRAPHX_")]
        if removed := [name for name in stray if name not in spec.env and name != "MIGRAPHX_DRIVER"]:
            notes.append(f"inherited {', '.join(removed)} removed; env.NAME= passes a switch on")
        verify_flags = self._verify_flags(commands, built) if spec.options.get("verify") else None
        if spec.options.get("verify") and verify_flags is None:
            notes.append(
                "verify did not run: it skips 8-bit quantization, and this driver cannot be given the program instead"
            )
        gpu_name = (self._gpu.name or self._arch) if self._gpu else "unknown AMD GPU"
        config: MigraphxConfig = {
            "commands": asdict(commands),
            "program": built.path,
            "rough_ms": built.rough_ms,
            "preset": spec.preset if self.contested == "gemm" else "default",  # for the notes on GEMMs
            "is_int8": is_int8,
            "version": self.driver.version_text,
            "arch": self._arch,
            "gpu_name": gpu_name if self._on_gpu else None,
            "check": asdict(check),
            "verify_flags": verify_flags,
            "announces_success": self.driver.version >= ROCM_6_1,
        }
        facts: Json = {
            "switches": _less(inherited, stray) | commands.switches,
            "tuned": commands.tune,
            "model_file": commands.model,
            "command": commands.in_one_step(),
            "driver_log": Path(commands.log).name,
        }
        if self._arch:
            facts["arch"] = self._arch
        return replace(Job.of(MigraphxRunner, config), notes=notes, facts=facts)

    def _verify_flags(self, commands: Commands, built: Program) -> list[str] | None:
        """`verify` never quantizes to 8 bits itself; 16-bit flags also choose its tolerance."""
        sixteen_bit = [flag for flag in commands.precision_flags if flag.endswith("16")]
        if self.driver.version >= ROCM_7_0 and built.path:
            return [*sixteen_bit, "--compiled-model", built.path]
        return [*sixteen_bit, *commands.tuning_flags] if sixteen_bit == commands.precision_flags else None


def _target(spec: Spec) -> str:
    return spec.options.get("target", "gpu")


def _program_file(spec: Spec, commands: Commands, compiled: str | None) -> ProgramFile:
    saved = compiled or commands.quantized
    return ProgramFile(
        path=saved or commands.model,
        is_onnx=not saved,
        is_compiled=bool(compiled),
        shapes=commands.shapes,
        target=_target(spec),
        flags=[*commands.precision_flags, *commands.common_flags, *commands.tuning_flags],
    )


def _refuse_idle_keys(
    spec: Spec, commands: Commands, built: Program, build: Callable[[Commands], Program]
) -> None:
    """Before ROCm 7.0 a driver does not say what it ignored, so the program without the switch is the evidence."""
    for key, (_, switch) in BRANCH_SWITCHES.items():
        if key not in spec.options or switch not in commands.switches:
            continue
        without = replace(commands, switches=_less(commands.switches, [switch]))
        if f"{switch}=1" in built.unused_switches or build(without).kernel_calls == built.kernel_calls:
            raise Unsupported(
                f"the driver ignored {switch}, so this is the same program as without {key}=; "
                "no release of MIGraphX has that switch"
            )


def _refuse_fallback(preset: str, built: Program, contested: Category) -> None:
    takers = {provider for category, provider in map(classify, built.kernel_calls) if category == contested}
    if preset not in takers:
        others = (
            ", ".join(LIBRARY_NAMES.get(provider, provider) for provider in sorted(takers)) or "other kernels"
        )
        work = contested.replace("gemm", "GEMM")
        raise Unsupported(f"no {LIBRARY_NAMES[preset]} kernel ran: MIGraphX gave this {work} to {others}")


def _requested(spec: Spec) -> object:
    """Specs that ask for the same thing are an A/A test, whatever their labels."""
    return spec.preset, {name: value for name, value in spec.env.items() if name.startswith("MIGRAPHX_")}


def _less(variables: Mapping[str, str], names: Sequence[str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if name not in names}


def _split_arguments(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """The flags for every command, and those that only `perf` accepts."""
    common: list[str] = []
    for_perf: list[str] = []
    for previous, word in zip(["", *arguments], arguments, strict=False):
        is_perf = word in ("-d", "--detailed") or bool({previous, word} & {"-n", "--iterations"})
        (for_perf if is_perf else common).append(word)
    return common, for_perf
