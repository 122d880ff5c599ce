"""How a GEMM sweep is shown: the usual sweep, then its dispatch rule and what it predicts for a model."""

import json
from dataclasses import asdict
from pathlib import Path

from rich.console import Console

from compare.analysis.results import Analysis, Comparison
from compare.analysis.sweeps import by_precision_and_candidate
from compare.files.whole import write_whole
from compare.measure.spec import backend_name
from compare.ops.gemm import dispatch
from compare.ops.gemm.conclusions import Conclusions, Prediction, conclude
from compare.records import Json
from compare.render.csv_files import write_csv
from compare.render.sweep_view import SweepView, plain_table
from compare.render.terminal import say
from compare.render.text import duration, ratio
from compare.triton_kernels import gemm_rule as rule


class GemmView(SweepView):
    def write_files(self, analysis: Analysis, folder: Path) -> list[Path]:
        groups = [conclude(group) for group in by_precision_and_candidate(analysis.comparisons).values()]
        for position, candidate in enumerate(analysis.cases[0].summaries[1:], 1):
            own = [group for group in groups if group.candidate == candidate.backend]
            if (stored := _rule_json(analysis, position, own))["precisions"]:
                write_whole(folder / _rule_file(position), [json.dumps(stored, indent=1), "\n"])
        if predictions := [prediction for group in groups for prediction in group.predictions]:
            write_csv(folder / "prediction.csv", [], map(_prediction_row, predictions))
        return super().write_files(analysis, folder)

    def findings(self, analysis: Analysis) -> list[str]:
        sentences = []
        for found in map(conclude, by_precision_and_candidate(analysis.comparisons).values()):
            names = _policy_names(found)
            if found.derivation:
                losses = "; ".join(
                    f"{names[policy]}: {loss.mean_pct:.1f}%" for policy, loss in found.losses.items()
                )
                sentences += [
                    f"The rule for {found.precision}: {_in_words(found.derivation.tree, found, ', or when ')}.",
                    f"Mean loss against always picking the winner, in {found.precision}: {losses}.",
                ]
            sentences += [
                f"Predicted for {p.source}, in {found.precision}, with {names[p.policy]}: {duration(p.gemm_ms)} of "
                f"GEMMs in place of {duration(p.baseline_ms)} ({ratio(p.speedup)})."
                for p in found.predictions
                if p.policy in ("always_candidate", "given_rule")
            ]
        return sentences

    def print_group(self, console: Console, analysis: Analysis, comparisons: list[Comparison]) -> None:
        found = conclude(comparisons)
        if found.losses:
            _print_losses(console, found)
        if found.derivation:
            position = [summary.backend for summary in analysis.cases[0].summaries].index(found.candidate)
            console.print()
            say(console, f"Best threshold: {_in_words(found.derivation.threshold, found, ' or ')}.")
            tree = _in_words(found.derivation.tree, found, "\0  or when ")  # a label may hold a newline
            for line in f"Best tree ({_rule_file(position)}): {tree}.".split("\0"):
                say(console, line)
        elif not found.predictions:
            say(console, f"No rule: one needs {dispatch.MIN_SHAPES} shapes that both sides ran.", "dim")
        if found.starved:
            say(
                console,
                f"note: no rule uses the {found.starved:,} cases that were starved of cores",
                "yellow",
            )
        for source in dict.fromkeys(prediction.source for prediction in found.predictions):
            _print_predictions(console, found, source)


def _print_losses(console: Console, found: Conclusions) -> None:
    names, rows = _policy_names(found), []
    for policy, loss in found.losses.items():
        shares = (f"{pct:.1f}%" for pct in (loss.mean_pct, loss.total_pct, loss.worst_pct))
        rows.append([names[policy], *shares, str(loss.unusable or "")])
    figures = ["mean", "summed time", "worst case", "unusable picks"]
    console.print()
    console.print(plain_table(["loss against always picking the winner", *figures], rows))


def _print_predictions(console: Console, found: Conclusions, source: str) -> None:
    names, own = _policy_names(found), [p for p in found.predictions if p.source == source]
    rows = [[names[p.policy], duration(p.gemm_ms), duration(p.saved_ms), ratio(p.speedup)] for p in own]
    console.print()
    console.print(plain_table([f"predicted for {source}", "GEMM time", "saved", "speed-up"], rows))
    if left_out := own[0].left_out:
        say(console, f"note: {left_out} of its shapes are left out, as a side has no time", "yellow")


def _in_words(tree: rule.Tree, found: Conclusions, separator: str) -> str:
    if not isinstance(tree, rule.Split):
        return f"always {found.candidate if tree else found.baseline}"
    return f"{found.candidate} when {separator.join(rule.conditions(tree))}; otherwise {found.baseline}"


def _policy_names(found: Conclusions) -> dict[str, str]:
    return {
        "always_baseline": f"always {found.baseline}",
        "always_candidate": f"always {found.candidate}",
        "baseline_above_k_2048": f"{found.baseline} when k > 2048",
        "threshold": "best threshold, on held-out shapes",
        "tree": "best tree, on held-out shapes",
        "rejected_threshold": "a fitted threshold, rejected on held-out shapes",
        "rejected_tree": "a fitted tree, rejected on held-out shapes",
        "given_rule": "the rule of --rule",
        "winner": "the winner of each shape",
    }


def _rule_file(position: int) -> str:
    return "rule.json" if position == 1 else f"rule-candidate{position}.json"


def _rule_json(analysis: Analysis, position: int, groups: list[Conclusions]) -> Json:
    specs = analysis.info.settings.get("backends") or [s.backend for s in analysis.cases[0].summaries]
    precisions = {
        group.precision: {
            "tree": rule.tree_json(derivation.tree),
            "threshold": rule.tree_json(derivation.threshold),
            "cases": len(group.points),
            "starved_cases": group.starved,
            "range": {
                name: [min(sizes), max(sizes)]
                for name, sizes in zip(
                    "bmnk", zip(*(point.sizes for point in group.points), strict=True), strict=True
                )
            },
            "losses": {
                policy: {name: round(value, 3) for name, value in asdict(loss).items()}
                for policy, loss in group.losses.items()
            },
        }
        for group in groups
        if (derivation := group.derivation)
    }
    return {
        "format": rule.FORMAT_VERSION,
        "baseline": backend_name(specs[0]),
        "candidate": backend_name(specs[position]),
        "specs": [specs[0], specs[position]],
        "device": next((case.result.device for case in analysis.cases if case.result.device), ""),
        "folds": dispatch.FOLDS,
        "precisions": precisions,
    }


def _prediction_row(prediction: Prediction) -> Json:
    return vars(prediction) | {"saved_ms": prediction.saved_ms, "speedup": prediction.speedup}
