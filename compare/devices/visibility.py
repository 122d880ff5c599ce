"""The variables by which CUDA and ROCm hide GPUs from a process."""

VISIBILITY_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


def chosen_indices(wanted: str | None, uuids: list[str]) -> list[int]:
    """A list of numbers or beginnings of UUIDs. The runtimes stop at the first that names nothing."""
    if wanted is None:
        return list(range(len(uuids)))
    indices: list[int] = []
    for word in map(str.strip, wanted.split(",")):
        by_uuid = (
            index for index, uuid in enumerate(uuids) if word.startswith("GPU-") and uuid.startswith(word)
        )
        index = int(word) if word.isdecimal() else next(by_uuid, len(uuids))
        if index >= len(uuids) or index in indices:
            break
        indices.append(index)
    return indices
