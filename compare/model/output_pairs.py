"""Which of a side's outputs is compared with which of the reference's."""

from collections.abc import Collection, Sequence

from compare.errors import unknown
from compare.worker.model_check import OutputPair


def require_outputs(wanted: Sequence[str], known: Sequence[str]) -> None:
    for name in wanted:
        if name not in known:
            raise unknown("output", name, known)


def pair_outputs(
    theirs: Sequence[str],
    ours: Sequence[str],
    wanted: Sequence[str] = (),
    random: Collection[int] = (),
    labels: Collection[str] = (),
) -> list[OutputPair]:
    """By name. Renamed ones go in order, if as many are left on both sides: a name that both know always binds."""
    require_outputs(wanted, theirs)
    positions = {name: ours.index(name) for name in theirs if name in ours}
    spare = [position for position, name in enumerate(ours) if name not in theirs]
    for candidates in (theirs, wanted):
        renamed = [name for name in theirs if name not in positions and name in candidates]
        if len(renamed) == len(spare):
            positions |= zip(renamed, spare, strict=True)
            break
    return [
        OutputPair(
            name=name,
            reference=index,
            position=positions.get(name),
            is_random=index in random,
            are_labels=name in labels,
        )
        for index, name in enumerate(theirs)
        if name in wanted or not wanted
    ]
