"""The two phases of a language model: reading the prompt, and making one token."""

from collections.abc import Sequence
from dataclasses import dataclass

from compare.errors import InputError

PREFILL, DECODE = PHASES = ("prefill", "decode")
DEFAULT_CONTEXT = 128
PAST = "past_key_values"


@dataclass(frozen=True)
class Step:
    """One call of a model."""

    phase: str
    context: int  # the tokens of a sequence that attention sees, the new ones included

    @property
    def queries(self) -> int:
        """The new tokens of each sequence."""
        return self.context if self.phase == PREFILL else 1


def steps_of(phases: Sequence[str], contexts: Sequence[int]) -> list[Step]:
    """Both phases, unless some are named."""
    steps = [Step(phase, n) for phase in dict.fromkeys(phases or PHASES) for n in dict.fromkeys(contexts)]
    if Step(DECODE, 1) in steps:
        raise InputError("--context counts the new token too, so a decode step needs 2 or more. Raise it.")
    return steps


def cache_names(prefix: str, layers: int) -> list[str]:
    return [f"{prefix}.{layer}.{part}" for layer in range(layers) for part in ("key", "value")]
