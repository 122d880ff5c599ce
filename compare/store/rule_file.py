"""Reads a rule.json. Workers are handed the parsed tree."""

import json
from pathlib import Path

from compare.errors import InputError
from compare.files.text import read_text
from compare.triton_kernels.gemm_rule import FORMAT_VERSION, Rule, tree_from


def load_rule(path: str | Path) -> Rule:
    remedy = "Give the rule.json of a `compare gemm` run."
    try:
        stored = json.loads(read_text(path))
        if stored["format"] > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer compare (format {stored['format']}). Upgrade.")
        trees = {name: tree_from(entry["tree"]) for name, entry in stored["precisions"].items()}
        if not trees:
            raise ValueError("it holds no precision")
        baseline, candidate = str(stored["baseline"]), str(stored["candidate"])
        specs = tuple(map(str, stored.get("specs", ())))
        return Rule(baseline, candidate, str(stored.get("device", "")), trees, specs)
    except KeyError as error:
        raise InputError(f"{path} is not a dispatch rule: it lacks {error}. {remedy}") from None
    except ValueError as error:
        raise InputError(f"{path} is not a dispatch rule: {error}. {remedy}") from None
    except (TypeError, AttributeError, RecursionError, OverflowError):
        raise InputError(f"{path} is not a dispatch rule. {remedy}") from None
