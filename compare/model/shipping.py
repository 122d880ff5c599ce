"""ship/: what production loads, and the few lines that load it without compare."""

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from compare import privacy
from compare.errors import StepFailed, Unsupported
from compare.measure.context import Context
from compare.measure.registry import ChosenBackend
from compare.model.problem import ModelProblem

SHIP_FOLDER, ONNX_FILE = "ship", "model.onnx"


def try_to_ship(
    side: ChosenBackend, problem: ModelProblem, context: Context, run_folder: Path, findings: Sequence[str]
) -> str:
    """Says what became of it. A failure here must not cost the search that came before."""
    try:
        write_ship(side, problem, context, run_folder, findings)
    except (Unsupported, StepFailed) as error:
        return f"There is no {SHIP_FOLDER}/: {error}."
    return f"It is in {SHIP_FOLDER}/."


def write_ship(
    side: ChosenBackend, problem: ModelProblem, context: Context, run_folder: Path, findings: Sequence[str]
) -> Path:
    """The folder appears whole. `findings` open its README. Raises Unsupported if the back end ships nothing."""
    target = run_folder.absolute() / SHIP_FOLDER
    with tempfile.TemporaryDirectory(prefix=".ship-", dir=target.parent) as scratch:
        folder = Path(scratch, SHIP_FOLDER)
        folder.mkdir()
        shipment = side.backend.ship(side.spec, problem, context, folder)
        environment = shown({**side.spec.env, **shipment.environment})
        lines = ["import os"] * bool(environment) + ["from pathlib import Path", ""]
        if environment:
            lines.append(f"os.environ.update({environment!r})  # before the runtime is loaded")
        lines += ["HERE = Path(__file__).parent", "", "", shipment.loader.strip(), ""]
        loader = "\n".join(lines)
        (folder / "load.py").write_text(loader, encoding="utf-8")
        hidden = [f"Fill in each `{privacy.HIDDEN}`: secrets are not copied."] * (privacy.HIDDEN in loader)
        readme = _readme(problem, shipment.needs, loader, findings, [*shipment.notes, *hidden])
        (folder / "README.md").write_text(readme, encoding="utf-8")
        if target.exists():
            target.rename(Path(scratch, "earlier"))
        folder.rename(target)
    return target


def shown(settings: Mapping[str, str]) -> dict[str, str]:
    return {name: privacy.safe_value(name, value) for name, value in settings.items()}


def copy_onnx(model: Path, folder: Path) -> None:
    """Byte for byte, with its external data."""
    from compare.model.onnx_file import read_outline  # onnx is slow to import

    shutil.copyfile(model, folder / ONNX_FILE)
    for data in read_outline(model)[1]:
        place = folder / data.relative_to(model.parent)
        place.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(data, place)


def _readme(
    problem: ModelProblem, needs: str, loader: str, findings: Sequence[str], notes: Sequence[str]
) -> str:
    inputs = problem.inputs
    arrays = [f"{name!r}: {inputs.dtypes[name]} {shape}" for name, shape in inputs.shapes.items()]
    parts = [
        "# What to ship",
        _verbatim("\n".join(findings)),
        f"Keep this folder's files together. They need {needs}, and not `compare`.",
        _verbatim("from load import load\n\nrun = load()\noutputs = run(inputs)  # a list of numpy arrays"),
        "`inputs` holds numpy arrays by name. It was measured with:",
        _verbatim("\n".join(arrays)),
        *notes,
        "`load.py` is:",
        _verbatim(loader),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _verbatim(text: str) -> str:
    """An indented block, which no name in it can end."""
    return "\n".join(f"    {line}".rstrip() for line in text.splitlines())
