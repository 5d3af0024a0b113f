"""The example cache: examples are written to disk once, and then memory-mapped.

An entry's key is a hash of all that its content depends on, so an entry is never stale. Any entry may be deleted
between runs.
"""

import hashlib
import json
import math
import mmap
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import astuple
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

import rfwarden
from rfwarden.core.errors import InputError
from rfwarden.core.progress import Progress
from rfwarden.datasets.extraction import OnSelected, Selected, extract
from rfwarden.datasets.labelled import Labelled, read_labelled
from rfwarden.datasets.noisy_drone import Window
from rfwarden.datasets.splits import identified, refuse_shared, refuse_two_labels
from rfwarden.dsp.bursts import Burst
from rfwarden.dsp.features.front_end import Example, ExampleSet
from rfwarden.dsp.interference import Interferer
from rfwarden.model.model import ModelSpec
from rfwarden.recordings import Overrides

_QUOTA_BYTES = 4 << 30
_IN_USE_S = 3600  # a run may have this entry open, or still be writing it
_MOST_EXAMPLES_EACH = 128  # for one label in one recording

_Content = TypeVar("_Content")


class Cache:
    """Folders of derived data, kept by key. Above the quota, the least recently used ones are evicted."""

    def __init__(self, folder: Path, quota_bytes: int = _QUOTA_BYTES) -> None:
        self._folder = folder
        self._quota_bytes = quota_bytes

    def entry(self, key: str, fill: Callable[[Path], None]) -> Path:
        """Return the folder for `key`. If there is none, `fill` writes it, and it appears whole or not at all."""
        entry = self._folder / key
        try:
            if not entry.exists():
                self._evict()
                with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
                    draft = Path(scratch, key)
                    draft.mkdir()
                    fill(draft)
                    if not entry.exists():
                        draft.rename(entry)
            os.utime(entry)
        except OSError as error:
            remedy = "Make room, or give another folder with --home"
            raise InputError(self._folder, f"cannot be written ({error.strerror})", remedy) from error
        return entry

    def discard(self, key: str) -> None:
        shutil.rmtree(self._folder / key)

    def _evict(self) -> None:
        entries = []
        for entry in self._folder.iterdir():
            with suppress(FileNotFoundError):  # another run has just moved its draft, or trimmed this entry
                entries.append((entry.stat().st_mtime, sum(file.stat().st_size for file in entry.rglob("*")), entry))
        used = 0
        for last_used, size, entry in sorted(entries, reverse=True):
            used += size
            if used > self._quota_bytes and time.time() - last_used > _IN_USE_S:
                shutil.rmtree(entry, ignore_errors=True)


def examples_each(items: Sequence[Labelled], wanted: int) -> int:
    """Return how many examples to make of one label in one recording, for about `wanted` in all."""
    return min(math.ceil(wanted / max(sum(len(item.labels) for item in items), 1)), _MOST_EXAMPLES_EACH)


def validation_examples(
    folder: Path,
    overrides: Overrides,
    spec: ModelSpec,
    store: Cache,
    progress: Progress,
    training: Sequence[Labelled] = (),
) -> tuple[str, ExampleSet]:
    """Return the cache key and the unaugmented examples of the recordings in `folder` that have the run's labels.

    A recording that is also among `training` raises `InputError`.
    """
    items = identified(read_labelled(folder, overrides, None, "test"), progress)
    refuse_shared(items, training, "training data")
    refuse_two_labels(items)
    items = [item for item in items if set(item.labels) <= set(spec.labels)]
    key, examples = cached_examples(items, spec, 1, 0, store, progress)
    if not len(examples.labels):
        raise InputError(folder, "has no burst with a label that is being trained", "Lay it out as DIR/label/recording")
    return key, examples


def cached_examples(
    items: Sequence[Labelled],
    spec: ModelSpec,
    each: int,
    seed: int,
    store: Cache,
    progress: Progress,
    on_selected: OnSelected | None = None,
    interferers: Sequence[Interferer] = (),
) -> tuple[str, ExampleSet]:
    """Return the cache key and the examples of these recordings, about `each` for a label in a recording.

    `on_selected` is told what `extract` would tell it, even if the examples were cached.
    """
    fields = [
        code_digest(),
        spec.labels,
        spec.front_end.model_dump(),
        each,
        seed,
        *(band.model_dump() for band in interferers),
    ]
    hashed = hashlib.sha256(json.dumps(fields).encode())
    for item in items:
        hashed.update(json.dumps(_key_fields(item)).encode())
    key = hashed.hexdigest()

    def fill(folder: Path) -> None:
        selection: list[Selected] = []
        made = extract(
            items, spec.front_end, each, np.random.default_rng(seed), progress, selection.append, interferers
        )
        known = ((e, spec.labels.index(label), item.held_out) for item, label, e in made if label in spec.labels)
        write_examples(folder, known)
        _write_selection(folder, selection)

    examples, selection = _read_or_refill(store, key, fill, lambda at: (_read_examples(at, spec), _read_selection(at)))
    if on_selected:
        for selected in selection:
            on_selected(selected)
    return key, examples


def kept_examples(
    store: Cache, key: str, fill: Callable[[Path], None], spec: ModelSpec, with_units: bool = False
) -> ExampleSet:
    """Return the examples under `key`. If they are missing or damaged, `fill` writes them with `write_examples`."""
    return _read_or_refill(store, key, fill, lambda entry: _read_examples(entry, spec, with_units))


def _read_or_refill(store: Cache, key: str, fill: Callable[[Path], None], read: Callable[[Path], _Content]) -> _Content:
    entry = store.entry(key, fill)
    try:
        return read(entry)
    except (FileNotFoundError, EOFError, ValueError):  # a cleaner, or a power cut, took part of the entry
        store.discard(key)
        return read(store.entry(key, fill))


def _write_selection(folder: Path, selection: Sequence[Selected]) -> None:
    rows = [(each.recording, each.label, each.counts, each.burst and astuple(each.burst)) for each in selection]
    (folder / "selection.json").write_text(json.dumps(rows, default=float))
    np.save(folder / "points.npy", np.array([each.point for each in selection if each.burst], np.float32))


def _read_selection(folder: Path) -> list[Selected]:
    points = iter(np.load(folder / "points.npy"))
    return [
        Selected(recording, label, counts, burst and Burst(*burst), burst and next(points))
        for recording, label, counts, burst in json.loads((folder / "selection.json").read_text())
    ]


def write_examples(folder: Path, examples: Iterable[tuple[Example, int, bool]]) -> None:
    """Store examples, each with its label's index and whether it is held out."""
    rows = []
    with (folder / "images").open("wb") as images, (folder / "features").open("wb") as features:
        for example, label, held_out in examples:
            images.write(example.image.astype(np.float16).tobytes())
            features.write(example.features.tobytes())
            rows.append((label, held_out))
    np.save(folder / "rows.npy", np.array(rows, np.int64).reshape(-1, 2))


def _read_examples(folder: Path, spec: ModelSpec, with_units: bool = False) -> ExampleSet:
    labels, held_out = np.load(folder / "rows.npy").T

    def mapped(name: str, dtype: type, *shape: int) -> np.ndarray:
        shape = (len(labels), *shape)
        return Paged(folder / name, dtype, "r", shape=shape) if all(shape) else np.empty(shape, dtype)

    return ExampleSet(
        mapped("images", np.float16, *spec.front_end.image_shape),
        mapped("features", np.float32, spec.front_end.feature_count),
        labels,
        held_out.astype(bool),
        np.load(folder / "units.npy") if with_units else None,
    )


@cache
def code_digest() -> str:
    """Return a hash of the code that makes examples, so that an upgrade never trains on those of older code."""
    return source_digest("dsp/**/*.py", "datasets/*.py", "recordings/*.py", "scan/*.py", "privacy/units.py")


@cache
def source_digest(*patterns: str) -> str:
    """Return a hash of the package's source files that match these glob patterns."""
    sources = sorted(path for pattern in patterns for path in Path(rfwarden.__file__).parent.glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _key_fields(item: Labelled) -> list[object]:
    """Return all that a recording's examples depend on. Its path is not among that."""
    recording = item.recording
    return [
        item.content or recording.content_hash(),
        recording.sample_rate_hz,
        recording.is_real,
        recording.gaps,
        item.held_out,
        [astuple(r) for r in item.regions],
        recording.snr_db if isinstance(recording, Window) else None,
    ]


class Paged(np.memmap[Any, np.dtype[Any]]):
    """A read-only memory map that does not stay resident: each indexing releases the pages read so far."""

    def __getitem__(self, key: Any) -> Any:
        result = super().__getitem__(key)
        if (mapping := getattr(self, "_mmap", None)) is not None and hasattr(mmap, "MADV_DONTNEED"):
            mapping.madvise(mmap.MADV_DONTNEED)
        is_copy = isinstance(result, Paged) and getattr(result, "_mmap", None) is None
        return result.view(np.ndarray) if is_copy else result

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False, /) -> Any:
        plain = array.view(np.ndarray)
        return plain[()] if return_scalar else plain
