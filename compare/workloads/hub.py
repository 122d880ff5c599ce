"""Pretrained weights from the Hugging Face hub. Runs in a helper process."""

from pathlib import Path

import huggingface_hub

from compare.store.records import Json

_PROBE_TIMEOUT_S = 10
_WEIGHT_FILES = ["config.json", "model*.safetensors", "model.safetensors.index.json"]


def download(repository: str) -> Json:
    """{"folder", "revision"} of the model, or {"problem"}. A copy on this disk is used without asking the hub."""
    local = huggingface_hub.try_to_load_from_cache(repository, "model.safetensors")
    if isinstance(local, str) and Path(local).with_name("config.json").exists():
        folder = Path(local).parent
    else:
        try:
            # One short try first: without a network, the download's own retries take half a minute.
            url = huggingface_hub.hf_hub_url(repository, "config.json")
            huggingface_hub.get_hf_file_metadata(url, timeout=_PROBE_TIMEOUT_S)
            folder = Path(huggingface_hub.snapshot_download(repository, allow_patterns=_WEIGHT_FILES))
        except Exception as error:  # the client raises from several HTTP libraries, by version
            return {"problem": type(error).__name__}
    return {"folder": str(folder), "revision": folder.name}
