"""The samples of `--inputs` or `--text`, cut into batches of a case's size."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from compare import cache
from compare.errors import InputError
from compare.files.limits import TEXTS
from compare.files.text import read_text
from compare.measure.context import Context
from compare.measure.interpreters import require
from compare.model.files import identify
from compare.model.given_inputs import convert, read_inputs
from compare.model.problem import ModelOptions
from compare.model.signature import Signature, Sizes, shape_text
from compare.plugins import WorkerModule
from compare.worker.model_check import MASK_NAMES
from compare.worker.model_runner import Arrays, load_arrays

if TYPE_CHECKING:
    from compare.model.worker import tokenizing
else:
    tokenizing = WorkerModule("compare.model.worker.tokenizing")

MAX_BATCHES = 10_000
_DEFAULT_SEQ = 128
# By a model's name for an input, the tokenizer's. A decoder is fed the same text.
_TOKEN_INPUTS = {
    "input_ids": "input_ids", "decoder_input_ids": "input_ids", "position_ids": "position_ids",
    "token_type_ids": "token_type_ids", "segment_ids": "token_type_ids", **dict.fromkeys(MASK_NAMES, "attention_mask"),
}  # fmt: skip


class DataSet(ABC):
    """The first batch is timed, and all are checked."""

    word: str  # for the case's name

    def __init__(self, options: ModelOptions, signature: Signature) -> None:
        self._options = options
        self._signature = signature

    @abstractmethod
    def resolve(self, batch: int | None) -> Sizes: ...

    @abstractmethod
    def samples(self, batch: int) -> int: ...

    @abstractmethod
    def key(self, sizes: Sizes, context: Context) -> str: ...

    @abstractmethod
    def batches(self, sizes: Sizes, context: Context) -> Iterator[Arrays]: ...

    def notes(self, sizes: Sizes, context: Context) -> list[str]:
        samples, batch = self.samples(sizes.batch or 1), sizes.batch or 1
        return [f"the {samples:,} samples are repeated to fill a batch of {batch:,}"] * (samples < batch)

    def refuse_too_many(self, batch: int | None) -> None:
        if (samples := self.samples(batch or 1)) > MAX_BATCHES * (batch or 1):
            raise InputError(
                f"{samples:,} samples make more than the limit of {MAX_BATCHES:,} batches. "
                "Give fewer, or raise --batch."
            )


class GivenInputs(DataSet):
    def __init__(self, options: ModelOptions, signature: Signature) -> None:
        super().__init__(options, signature)
        self.files = {path: read_inputs(path, signature) for path in options.inputs}
        self.word = "inputs=" + "+".join(path.stem for path in self.files)
        self._axes = signature.sample_axes(asked=True)

    def resolve(self, batch: int | None) -> Sizes:
        """Without a flag that sets the batch, it is the model's own, or else the first file's."""
        options, (path, first) = self._options, next(iter(self.files.items()))
        shapes = {name: list(array.shape) for name, array in first.items()}
        self._signature.require_ranks(shapes)
        for name, axis in self._signature.sample_axes(asked=batch is not None).items():
            declared = self._signature.batch_dimension(name, axis)
            flagged = [
                shape[axis] for other, shape in options.shapes.items() if other in self._axes and shape[axis:]
            ]
            sizes = [declared, *flagged, options.dims.get(str(declared)), batch, shapes[name][axis]]
            shapes[name][axis] = next(size for size in sizes if isinstance(size, int))
        for name, shape in options.shapes.items():
            if shapes.setdefault(name, shape) != shape:
                raise InputError(f"--shape disagrees with {path} on the input {name!r}. Keep one.")
        return self._signature.resolve(batch, options.seq, options.dims, shapes)

    def samples(self, batch: int) -> int:
        return _count_samples(self.files, self._axes) * (1 if self._axes else batch)

    def key(self, sizes: Sizes, context: Context) -> str:
        return "+".join(identify(path).hash for path in self.files)

    def batches(self, sizes: Sizes, context: Context) -> Iterator[Arrays]:
        files = list(self.files.values())
        return _cut(files, self._axes, sizes) if self._axes else iter(files)


class Sentences(DataSet):
    def __init__(
        self, options: ModelOptions, signature: Signature, own: Callable[[], tuple[str, str | None] | None]
    ) -> None:
        super().__init__(options, signature)
        assert options.text is not None
        require(["transformers"], "--text")
        self.word = f"text={options.text.stem}"
        self._lines = [line.strip() for line in read_text(options.text, TEXTS).split("\n") if line.strip()]
        self._own_tokenizer = own
        self.folder: Path | None = None  # of the tokenizer, where it was sent along
        if not self._lines:
            raise InputError(f"{options.text} holds no text. Write one sample on each line.")
        others = [
            p.name for p in signature.parameters if p.name not in _TOKEN_INPUTS or len(p.shape or []) != 2
        ]
        if others or "input_ids" not in signature.names:
            raise InputError(
                f"--text cannot make the inputs of {signature.model}: {', '.join(others or signature.names)}. "
                "Give --inputs."
            )

    def resolve(self, batch: int | None) -> Sizes:
        options, signature = self._options, self._signature
        is_open = any(name not in {**signature.defaults, **options.dims} for name in signature.lengths)
        seq = options.seq or (_DEFAULT_SEQ if is_open and not options.shapes else None)
        return signature.resolve(batch, seq, options.dims, options.shapes)

    def samples(self, batch: int) -> int:
        return len(self._lines)

    def key(self, sizes: Sizes, context: Context) -> str:
        return self._tokens(sizes, context).hashes["tokens.npz"]

    def tokens(self, sizes: Sizes, context: Context) -> Arrays:
        return load_arrays(self._tokens(sizes, context) / "tokens.npz")

    def batches(self, sizes: Sizes, context: Context) -> Iterator[Arrays]:
        tokens = self.tokens(sizes, context)
        ids = tokens["input_ids"]
        tokens = {"token_type_ids": 0 * ids, "position_ids": 0 * ids + np.arange(ids.shape[1])} | tokens
        arrays = {
            p.name: convert(tokens[_TOKEN_INPUTS[p.name]], p.dtype, f"the tokenizer's {p.name!r}")[
                :, : sizes.shapes[p.name][1]
            ]
            for p in self._signature.parameters
        }
        return _cut([arrays], dict.fromkeys(arrays, 0), sizes)

    def notes(self, sizes: Sizes, context: Context) -> list[str]:
        cut = json.loads((self._tokens(sizes, context) / "cut.json").read_text())
        length = sizes.shapes["input_ids"][1]
        return super().notes(sizes, context) + [
            f"{cut:,} of {len(self._lines):,} samples are cut to {length} tokens (--seq sets the length)"
        ] * bool(cut)

    def tokenizer_folder(self, context: Context) -> Path:
        if self.folder:
            return self.folder
        source = (self._options.tokenizer, None) if self._options.tokenizer else self._own_tokenizer()
        if source is None:
            raise InputError(
                f"--text needs the tokenizer of {self._signature.model}. Name a folder or a hub model with --tokenizer."
            )
        name, revision = source[0].removeprefix("hf:"), source[1]
        if (folder := Path(name).expanduser()).is_dir():
            return folder.absolute()
        save = context.task(tokenizing.save_tokenizer)
        key = {"hub": name, "revision": revision}
        return cache.cached(
            "tokenizers", key, lambda to: save(source=name, revision=revision, target=str(to))
        ).folder

    def _tokens(self, sizes: Sizes, context: Context) -> cache.Entry:
        tokenizer, length = self.tokenizer_folder(context), sizes.shapes["input_ids"][1]

        def build(folder: Path) -> None:
            cut = context.task(tokenizing.write_tokens)(
                tokenizer=str(tokenizer),
                sentences=self._lines,
                length=length,
                target=str(folder / "tokens.npz"),
            )
            (folder / "cut.json").write_text(json.dumps(cut))

        files = [cache.remembered_hash(file) for file in tokenizer_files(tokenizer)]
        return cache.cached(
            "inputs", {"text": cache.key_hash(self._lines), "by": files, "length": length}, build
        )


def tokenizer_files(folder: Path) -> list[Path]:
    return sorted(
        file for file in folder.iterdir() if file.suffix in (".json", ".txt", ".model") and file.is_file()
    )


def _cut(files: Sequence[Arrays], axes: Mapping[str, int], sizes: Sizes) -> Iterator[Arrays]:
    """The last batch is filled up with the first samples."""
    joined = {name: np.concatenate([arrays[name] for arrays in files], axis) for name, axis in axes.items()}
    name, axis = next(iter(axes.items()))
    size = sizes.shapes[name][axis]
    for start in range(0, joined[name].shape[axis], size):
        rows = range(start, start + size)
        yield files[0] | {name: joined[name].take(rows, axis, mode="wrap") for name, axis in axes.items()}


def _count_samples(files: Mapping[Path, Arrays], axes: Mapping[str, int]) -> int:
    """Refuses files that cannot make batches together. `axes` has each batched input's axis."""
    (first_path, first), total = next(iter(files.items())), 0
    for path, arrays in files.items():
        for name, array in arrays.items():
            if _sample_shape(array, axes.get(name)) != _sample_shape(first[name], axes.get(name)):
                raise InputError(
                    f"{name!r} is {shape_text(array.shape)} in {path}, but {shape_text(first[name].shape)} in "
                    f"{first_path}. Pad the samples to one size, or measure each file in a run of its own."
                )
            if axes and name not in axes and not np.array_equal(array, first[name]):
                raise InputError(
                    f"{name!r} has no batch axis, and differs between {first_path} and {path}. Keep one."
                )
        counts = {name: arrays[name].shape[axis] for name, axis in axes.items()}
        if len(set(counts.values())) > 1 or 0 in counts.values():
            listing = ", ".join(f"{count} of {name!r}" for name, count in counts.items())
            raise InputError(f"{path} holds {listing}. Give every input the same samples, at least one.")
        total += max(counts.values(), default=1)
    return total


def _sample_shape(array: np.ndarray, batch_axis: int | None) -> list[int]:
    return [size for axis, size in enumerate(array.shape) if axis != batch_axis]
