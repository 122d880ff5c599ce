"""Whole models as a workload of the engine."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import ClassVar, TypedDict

import psutil

from compare.devices.machine import Machine
from compare.errors import InputError
from compare.measure.context import Context
from compare.measure.registry import backend_for, installed, known_backends
from compare.measure.run_files import RunFiles
from compare.measure.spec import Spec, given_keys
from compare.measure.workload import Workload
from compare.model.calibration import Calibration
from compare.model.catalogue import catalogue_names, load_entry, read_entry
from compare.model.configs import names_config, names_hub_file
from compare.model.data_set import Sentences, tokenizer_files
from compare.model.files import identify
from compare.model.graph_facts import record_source_graphs
from compare.model.inputs import describe
from compare.model.language_model import model_of
from compare.model.opened_model import OpenedModel
from compare.model.output_pairs import pair_outputs, require_outputs
from compare.model.phases import Step
from compare.model.problem import JudgedOn, ModelOptions, ModelProblem, References
from compare.model.signature import Shapes
from compare.model.substitute import Substitute
from compare.model.transformers_model import TransformersModel
from compare.records import Case, CaseResult, Json

ERROR_FLOORS = {"fp32": 1e-3, "fp16": 3e-2, "bf16": 1e-1, "int8": 0.5}
_TOKENIZER = "--tokenizer"  # among the files of a spread run
_BEYOND_ANY_GPU_BYTES = 1 << 40

Opener = Callable[[str, ModelOptions], OpenedModel]


class ModelRecipe(TypedDict):
    name: str
    batches: Sequence[int]
    options: Json  # the fields of ModelOptions
    steps: list[tuple[str, int]]
    models: dict[str, Json]  # each one's own recipe, by the user's name for it


class ModelWorkload(Workload[ModelProblem]):
    kind = "model"
    # The first that offers default sides is the default.
    backends: ClassVar[Mapping[str, str]] = {
        "migraphx": "compare.backends.migraphx.backend:MigraphxBackend",
        "torch": "compare.backends.torch.backend:TorchBackend",
        "ort": "compare.backends.ort.backend:OrtBackend",
        "openvino": "compare.backends.openvino.backend:OpenvinoBackend",
    }
    fresh_processes = True
    judge_against_baseline = True
    judged_on: JudgedOn = "all"

    def __init__(
        self,
        name: str,
        batches: Sequence[int],
        options: ModelOptions,
        opener: Opener | None = None,
        steps: Sequence[Step] = (),
    ) -> None:
        """Each of a language model's `steps` is a model of its own. `model` is the first."""
        self._open, self._given_name, self._steps = opener or open_model, name, steps
        forms = [replace(options, phase=step.phase, seq=step.context) for step in steps] or [options]
        self._models = [self._open(name, form) for form in forms]
        self.model = self._models[0]
        self._sent: dict[str, OpenedModel] = {}
        self.name = self.model.name
        if self.model.output_names:
            require_outputs(options.outputs, self.model.output_names)
        self._batches = batches
        self._options = options
        # For each of the models, by the text of `model=`.
        self._substitutes: dict[OpenedModel, dict[str, Substitute]] = {model: {} for model in self._models}
        self._problems: dict[str, ModelProblem] = {}  # of the case in hand, by label

    def recipe(self, run_files: RunFiles, backends: Sequence[str]) -> ModelRecipe:
        others = [value for text in backends for key, value in given_keys(text) if key == "model"]
        self._sent = {text: self._open_other(text, self.model, {}) for text in others} | {
            self._given_name: self.model
        }
        options = self._options
        for path in options.data_files:
            run_files.add(str(path), path)
        files = {"inputs": list(map(str, options.inputs)), "text": options.text and str(options.text)}
        return {
            "name": self._given_name,
            "batches": self._batches,
            "options": vars(options) | files,
            "steps": [(step.phase, step.context) for step in self._steps],
            "models": {name: model.recipe(name, run_files) for name, model in self._sent.items()},
        }

    @classmethod
    def from_recipe(cls, recipe: ModelRecipe, machine: Machine) -> "ModelWorkload":
        def opener(name: str, options: ModelOptions) -> OpenedModel:
            model = recipe["models"][name]
            if "file" in model:
                opened = open_model(machine.moved[model["file"]], options)
                opened.name = model["name"]
                return opened
            entry, weights = TransformersModel.parts_of(model, machine.moved)
            return model_of(entry, options, weights)

        given, moved = recipe["options"], machine.moved
        files: Json = {
            "inputs": [Path(moved[name]) for name in given["inputs"]],
            "text": given["text"] and Path(moved[given["text"]]),
        }
        options = ModelOptions(**given | files)
        workload = cls(
            recipe["name"], recipe["batches"], options, opener, [Step(*step) for step in recipe["steps"]]
        )
        for model in workload._models:
            if isinstance(model.data, Sentences) and _TOKENIZER in moved:
                model.data.folder = Path(moved[_TOKENIZER])
        return workload

    def pack_for_measuring(self, run_files: RunFiles, context: Context) -> None:
        for model in self._sent.values():
            model.pack_for_measuring(run_files, context)
        if isinstance(self.model.data, Sentences):
            folder = self.model.data.tokenizer_folder(context)
            run_files.add(_TOKENIZER, folder, tokenizer_files(folder))

    def default_backends(self, machine: Machine) -> list[str]:
        return self.best_sides(machine, self.model.has_program)

    def best_sides(self, machine: Machine, has_program: bool) -> list[str]:
        backends = {name: backend_for(name, self.backends) for name in self.backends}
        offers = [
            side for backend in backends.values() if (side := backend.default_sides(machine, has_program))
        ]
        others = [
            n for n, each in backends.items() if each.runtimes and (has_program or not each.loads_programs)
        ]
        usable = (installed(sides, self.backends) for sides in (*offers, others))
        return next(filter(None, usable), offers[0])

    def default_budget_s(self, on_gpu: bool) -> float:
        return 6.0

    def cases(self, precisions: Sequence[str], specs: Sequence[Spec], on_gpu: bool) -> list[Case]:
        for spec in specs:
            if spec.precision not in (None, *ERROR_FLOORS):
                raise InputError(
                    f"models do not run in {spec.precision}. Choose from: {', '.join(ERROR_FLOORS)}."
                )
        stored = self.model.stored_precision
        default = "fp16" if on_gpu and stored == "fp32" else stored
        return [
            case
            for model in self._models
            for case in self._cases_of(model, precisions or [default], specs, on_gpu)
        ]

    def _cases_of(
        self, model: OpenedModel, precisions: Sequence[str], specs: Sequence[Spec], on_gpu: bool
    ) -> list[Case]:
        cases = []
        batches: Sequence[int | None] = self._batches or [None]
        for batch in batches:
            columns, words = model.case_traits(batch)
            sizes = [f"{key}={value}" for key, value in columns.items() if value is not None]
            for precision in precisions:
                name = " ".join([self.name, *sizes, precision, *words])
                cases.append(Case(name, self.kind, {"model": self.name, **columns, "precision": precision}))
            self._refuse_oversized(cases[-1], on_gpu)
        substitutes = self._substitutes[model]
        for text in dict.fromkeys(spec.model for spec in specs if spec.model is not None):
            substitutes[text] = self._open_substitute(text, model, cases)
        for each in (model, *(other.model for other in substitutes.values())):
            each.find_tools(specs)
        for spec in specs:
            self._model_of(cases[0], spec)  # refuses an interpreter that cannot export it
        return cases

    def settings(self) -> Json:
        others = {
            f"model={text}": other.model.identity for text, other in self._substitutes[self.model].items()
        }
        options = self._options
        inputs = "+".join(identify(path).hash for path in options.data_files) or "generated"
        chosen = {"outputs": list(options.outputs), "tokenizer": options.tokenizer}
        return {"model": self.model.identity, **others, "inputs": inputs} | {
            k: v for k, v in chosen.items() if v
        }

    def side_precision(self, case: Case, spec: Spec) -> str:
        """A file that is already converted or quantized is never called fp32."""
        asked = spec.precision or str(case.columns["precision"])
        stored = self._model_of(case, spec).stored_precision
        if spec.model and not spec.precision and asked == self.model.stored_precision != "fp32":
            return stored  # the case's precision is only that of its own file
        return stored if asked == "fp32" or stored == "int8" else asked

    def problem(self, case: Case, spec: Spec, context: Context) -> ModelProblem:
        self._problems.pop(spec.label, None)
        own, model = self._own_model(case), self._model_of(case, spec)
        inputs = own.inputs(case, context)
        backend = backend_for(spec.name, known_backends(self.kind, self.backends))
        find = own.searched_references if self.judged_on == "searched" else own.references
        references = find(case, context) if spec.check and backend.checks_outputs else References()
        checks, names = references.checks, references.names
        if spec.model is not None:
            substitute = self._substitutes[own][spec.model]
            inputs, checks = substitute.inputs(inputs), substitute.checks(checks)
            names = (checks and substitute.model.find_output_names(context)) or names
        if (fed := model.fed(inputs.path, context)) != inputs.path:
            inputs = describe(fed)
            checks = [{**check, "inputs": str(model.fed(Path(check["inputs"]), context))} for check in checks]
        wanted = self._options.outputs if checks else ()
        pairs = pair_outputs(references.names, names, wanted, references.random, own.label_outputs)
        precision = self.side_precision(case, spec)
        calibration = partial(self._calibration, case, spec, context)
        problem = ModelProblem(
            model, case, precision, inputs, checks, pairs, len(names), calibration, None, self.judged_on
        )
        self._problems[spec.label] = problem
        return problem

    def error_floor(self, case: Case, precision: str) -> float:
        """The reference is no more exact than the file that it comes from."""
        return max(ERROR_FLOORS[precision], ERROR_FLOORS[self.model.stored_precision])

    def annotate(self, result: CaseResult, context: Context) -> None:
        own = self._own_model(result.case)
        result.notes += [*own.notes(context), *own.input_notes(result.case, context)]
        if any(problem.checks for problem in self._problems.values()):
            result.notes += own.reference_notes(own.references(result.case, context))
        for text, other in self._substitutes[own].items():
            result.notes += [
                f"model={text}: {note}" for note in (*other.notes(), *other.model.notes(context))
            ]
        for side in result.measurements:
            problem = self._problems.get(side.backend)
            if (
                problem
                and problem.model.stored_precision == problem.precision != result.case.columns["precision"]
            ):
                side.notes.append(f"runs in {problem.precision}, as its file is stored")
        result.facts |= own.facts(context)
        record_source_graphs(result, self._problems, context)

    def _calibration(self, case: Case, spec: Spec, context: Context) -> Calibration:
        own, model = self._own_model(case), self._model_of(case, spec)
        found = own.calibration(case, context, for_search=self.judged_on != "all")
        found = found if spec.model is None else self._substitutes[own][spec.model].calibration(found)
        return replace(found, batches=[model.fed(batch, context) for batch in found.batches])

    def _refuse_oversized(self, case: Case, on_gpu: bool) -> None:
        model = self._own_model(case)
        outputs, held = model.least_bytes(model.shapes(case))
        memory = psutil.virtual_memory().total
        # Outputs come to the host to be checked. The rest stays on the device.
        if outputs > memory or held > (_BEYOND_ANY_GPU_BYTES if on_gpu else memory):
            raise InputError(
                f"{case.name} would take at least {held / 2**30:,.0f} GiB, too much for this machine. "
                "Lower --batch or the other sizes."
            )

    def _own_model(self, case: Case) -> OpenedModel:
        steps: list[object] = [(step.phase, step.context) for step in self._steps]
        return self._models[steps.index((case.columns["phase"], case.columns["context"])) if steps else 0]

    def _model_of(self, case: Case, spec: Spec) -> OpenedModel:
        own = self._own_model(case)
        model = own if spec.model is None else self._substitutes[own][spec.model].model
        if spec.python and backend_for(spec.name, known_backends(self.kind, self.backends)).loads_programs:
            return model.loaded_by(spec)
        return model

    def _open_other(self, text: str, own: OpenedModel, shapes: Shapes) -> OpenedModel:
        options = own.options
        plain = ModelOptions(phase=options.phase, seq=options.seq if options.phase else None)
        model = self._open(text, replace(plain, random_weights=options.random_weights and names_config(text)))
        if isinstance(model, TransformersModel):  # an export is made for the sizes of the case
            shared = {name: shape for name, shape in shapes.items() if name in model.signature.names}
            model = self._open(
                text, replace(plain, random_weights=options.random_weights, mask=options.mask, shapes=shared)
            )
        return model

    def _open_substitute(self, text: str, own: OpenedModel, cases: list[Case]) -> Substitute:
        shapes = {} if own.options.phase else own.shapes(cases[0])
        substitute = Substitute(self._open_other(text, own, shapes), own)
        for case in cases:
            substitute.require_fit(own.shapes(case))
        return substitute


def open_model(name: str, options: ModelOptions) -> OpenedModel:
    """A name in the catalogue, hf:ID, or a file. Each kind's reader is imported only for it, as some are slow."""
    if names_hub_file(name):
        from compare.model.hub_file import open_hub_file

        return open_hub_file(name, options)
    if names_config(name):
        from compare.model.hub_model import open_hub_model

        return open_hub_model(name, options)
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's raises for an unknown user)
    suffix = path.suffix.lower()
    if name in catalogue_names() or not (suffix or os.sep in name or (name and os.path.lexists(path))):
        return model_of(load_entry(name), options)
    is_like_hub_name = re.fullmatch(r"\w[\w.-]*/[\w.@-]+", name) and suffix not in (".onnx", ".pt2", ".toml")
    if (is_like_hub_name or not suffix) and not os.path.lexists(path):
        raise InputError(f"there is no file {name}. For a model on the Hugging Face hub, write hf:{name}.")
    if os.path.isfile(path / "config.json"):  # noqa: PTH113 (Path.is_file raises on a forbidden folder)
        raise InputError(f"{name} is a folder. Write hf:{name} to export the model in it, or name a file.")
    if suffix == ".toml":
        return model_of(read_entry(path), options)
    if suffix == ".pt2":
        from compare.model.program_model import ProgramModel

        if options.phase:
            raise InputError(
                f"{name} is exported already, and has no phases. Leave out --phase and --context."
            )
        return ProgramModel(path, options)
    from compare.model.cached_onnx_model import onnx_model_of

    return onnx_model_of(path, options)
