"""`hf:OWNER/NAME/PATH.onnx[@REVISION]`: an ONNX file inside a repository of the hub."""

import posixpath
import re

from compare.errors import InputError
from compare.model import hub, onnx_file
from compare.model.cached_onnx_model import onnx_model_of
from compare.model.configs import split_revision
from compare.model.onnx_model import OnnxModel
from compare.model.problem import ModelOptions
from compare.model.weights import hub_weights, remember_download

# The revision may also follow the repository, or stand as in the address of the file's page.
_PLACE = re.compile(r"([\w][\w.-]*/[\w.-]+)(?:(?:@|/blob/|/resolve/)([^/]+))?/(.+\.onnx)", re.I)


def split_hub_file(given: str) -> tuple[str, str, str | None]:
    """The repository, the file's path in it, and the revision."""
    source, revision = given.removeprefix("hf:").removeprefix("https://huggingface.co/"), None
    if not source.lower().endswith(".onnx"):
        source, revision = split_revision(source)
    if not (place := _PLACE.fullmatch(source)) or ".." in source.split("/"):
        raise InputError(
            f"{given} names no file of the hub. Write hf:OWNER/NAME/PATH.onnx, or leave out hf: for one on this disk."
        )
    return place[1], place[3], revision or place[2]


def open_hub_file(given: str, options: ModelOptions) -> OnnxModel:
    repository, file, wanted = split_hub_file(given)
    weights = hub_weights(repository, wanted, file)
    try:
        if weights.revision is None:
            raise hub.Unavailable(weights.problem)
        path = hub.fetch_file(repository, weights.revision, file)
        for location in onnx_file.external_locations(path):
            hub.fetch_file(repository, weights.revision, posixpath.join(posixpath.dirname(file), location))
    except hub.Unavailable as error:
        raise InputError(
            f"cannot fetch {file} from {repository}: {error}. Check the path and the network."
        ) from error
    remember_download(repository, wanted, weights.revision)
    model = onnx_model_of(path, options)
    model.name, model.repository = f"hf:{repository}/{file}", (repository, weights.revision)
    return model
