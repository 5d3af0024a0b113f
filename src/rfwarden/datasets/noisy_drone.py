"""Reading both versions of the Noisy Drone RF set of Gluege et al., as they are downloaded, a window at a time."""

import csv
import os
import re
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rfwarden.core.errors import InputError
from rfwarden.datasets.downloads import DOWNLOAD_AGAIN, TESTED_EVERY, Part
from rfwarden.datasets.torch_file import Tensor, find_tensors
from rfwarden.recordings import Origins, Recording, find_recordings
from rfwarden.recordings.recording import Segment
from rfwarden.recordings.sample_types import MAX_MAGNITUDE, SIGMF_TYPES
from rfwarden.recordings.storage import explain_os_errors, open_file
from rfwarden.simulate.windows import NOISY_DRONE_CLASSES, NOISY_DRONE_RATE_HZ

NOISE = "noise"
"""The label of a window with no drone in it."""

_V1_NAME = "dataset.pt"
_V2_NAME = re.compile(r"IQdata_sample(\d{1,9})_target(\d{1,3})_snr(-?\d{1,3})\.pt", re.ASCII)
_SPLIT_SEED = 0  # not --seed: every run and every evaluation must agree on the test part
LARGEST_SNR_DB = 200
_MOST_WINDOWS = 2_000_000  # version 1 has 98,705
_TABLE_NAME = "class_stats.csv"
_ORIGINS = Origins("header", "name", None, "header")

Planes = Callable[[int], NDArray[Any]]
"""Reads the I and Q, (2, samples), of the window with this number."""


@dataclass(frozen=True, kw_only=True)
class Window(Recording):
    """One window of a set that states SNRs. Its one segment counts bytes as if it were a cf32 file of its own."""

    planes: Planes = field(compare=False, repr=False)
    number: int
    snr_db: float
    """The SNR that the set states, which is over the whole band."""

    def blocks(self, block_samples: int = 1 << 18) -> Iterator[NDArray[Any]]:
        first = self.segments[0].start_byte // self.sample_type.sample_bytes
        planes = self.planes(self.number)[:, first : first + self.samples]
        if not np.abs(planes).max() <= np.float64(MAX_MAGNITUDE):
            cause = f"window {self.number} has a sample that is NaN, infinite or far too large"
            raise InputError(self.path, cause, DOWNLOAD_AGAIN)
        for start in range(0, self.samples, block_samples):
            yield np.array(planes[:, start : start + block_samples].T, np.float32, order="C").view(np.complex64)[:, 0]


class _Entry(NamedTuple):
    file: Path
    number: int
    target: float
    snr_db: float


@dataclass(frozen=True)
class NoisyDrone:
    """The set, found and not yet read."""

    files: list[Path]
    name: str = "Noisy Drone RF"

    def read(self, part: Part) -> list[tuple[str, Window]]:
        """Return the labels and windows of one part."""
        first = self.files[0]
        source = _Version2(self.files) if _V2_NAME.fullmatch(first.name) else _Version1(first)
        labels, entries = _class_labels(first.with_name(_TABLE_NAME)), list(source.entries())
        for file, number, target, snr_db in entries:
            if target not in labels or not abs(snr_db) <= LARGEST_SNR_DB:
                cause = f"window {number} has class {target:g} at {snr_db:g} dB, unlike the set's"
                raise InputError(file, cause, DOWNLOAD_AGAIN)
        return [
            (labels[int(target)], window_of(file, number, snr_db, source.samples, source.planes))
            for file, number, target, snr_db in _split(entries, part)
        ]


def find_noisy_drone(path: Path) -> NoisyDrone | None:
    """Return the set at `path`, or None if there is none."""
    return NoisyDrone(files) if (files := _find_files(path)) else None


def window_of(file: Path, number: int, snr_db: float, samples: int, planes: Planes) -> Window:
    """Return a window at the set's sample rate, whose samples `planes` reads."""
    kind, rate_hz, segments = SIGMF_TYPES["cf32"], NOISY_DRONE_RATE_HZ, (Segment(0, samples, 0, None),)
    return Window(file, file, kind, rate_hz, segments, _ORIGINS, planes=planes, number=number, snr_db=snr_db)


def _split(entries: list[_Entry], part: Part) -> list[_Entry]:
    """Return one part of a stratified split: every fifth window, in the order of class, SNR and a hash, is tested."""
    ranked = sorted(entries, key=lambda e: (e.target, e.snr_db, sha256(f"{_SPLIT_SEED} {e.number}".encode()).digest()))
    tested = {entry.number for entry in ranked[TESTED_EVERY - 1 :: TESTED_EVERY]}
    return [entry for entry in entries if (entry.number in tested) == (part == "test")]


def _find_files(path: Path) -> list[Path]:
    """Return the set's files: those in `path`, or in the one folder that unpacking made there."""
    if path.suffix == ".pt" and not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises without permission)
        return [path]
    try:
        children = sorted(each for each in path.iterdir() if not each.name.startswith((".", "__MACOSX")))
        folders = [each for each in children if each.is_dir()]
    except OSError:  # the reader of ordinary recordings explains it
        return []
    v1, v2 = [c for c in children if c.name == _V1_NAME], [c for c in children if _V2_NAME.fullmatch(c.name)]
    if folders and path / _TABLE_NAME not in children:  # someone's own dataset.pt, beside folders of labels
        v1 = []
    if v1 and v2:
        raise InputError(path, "holds both versions of Noisy Drone RF", "Give each a folder of its own")
    if (v1 or v2) and (others := [each for each in find_recordings(path).recordings if each.suffix != ".pt"]):
        cause = f"holds Noisy Drone RF and other recordings, such as {others[0].name}"
        raise InputError(path, cause, "Keep them apart")
    return v1 or v2 or (_find_files(folders[0]) if len(folders) == 1 and not folders[0].is_symlink() else [])


def _class_labels(path: Path) -> dict[float, str]:
    """Return the label of each class number, from the set's own table or else from its published order."""
    if not path.exists():
        return dict(enumerate(NOISY_DRONE_CLASSES))
    ours = {name: label for label, name in NOISY_DRONE_CLASSES.items()}
    try:
        with open_file(path) as file:
            rows = csv.DictReader(file.read(1 << 16).decode("utf-8-sig").splitlines())
        return {int(row.get("class_int", index)): ours[row["class"]] for index, row in enumerate(rows)}
    except (KeyError, ValueError, TypeError, csv.Error) as error:
        remedy = f"Its column `class` may hold {', '.join(ours)}, and `class_int` their numbers"
        raise InputError(path, "is not the class table of Noisy Drone RF", remedy) from error


def _iq_tensor(tensors: dict[str, Tensor], path: Path, dimensions: int) -> Tensor:
    iq = tensors.get("x_iq")
    if not iq or len(iq.shape) != dimensions or iq.shape[-2] != 2 or not all(iq.shape) or iq.dtype.kind != "f":
        shape = "(windows, 2, samples)" if dimensions == 3 else "(2, samples)"
        raise InputError(path, f"has no tensor x_iq of floats, shaped {shape}", "Give a Noisy Drone RF set")
    return iq


class _Version1:
    """Version 1: all windows in one file, which stays open."""

    def __init__(self, path: Path) -> None:
        with open_file(path) as file:
            tensors = find_tensors(file, path)
            self._iq = _iq_tensor(tensors, path, 3)
            if self._iq.shape[0] > _MOST_WINDOWS:
                raise InputError(path, f"has over {_MOST_WINDOWS:,} windows", "Give a Noisy Drone RF set")
            for name in ("y", "snr"):
                if name not in tensors or tensors[name].shape != self._iq.shape[:1]:
                    raise InputError(path, f"has no tensor {name} with a value for each window", DOWNLOAD_AGAIN)
            self._classes, self._snrs_db = tensors["y"].read(file), tensors["snr"].read(file)
            self._file, self._lock = path.open("rb"), threading.Lock()
        weakref.finalize(self, self._file.close)
        self.samples = self._iq.shape[2]

    def entries(self) -> Iterator[_Entry]:
        for number, (target, snr_db) in enumerate(zip(self._classes.tolist(), self._snrs_db.tolist(), strict=True)):
            yield _Entry(self._iq.path, number, target, snr_db)

    def planes(self, number: int) -> NDArray[Any]:
        with self._lock, explain_os_errors(self._iq.path):
            return self._iq.row(number).read(self._file)


class _Version2:
    """Version 2: a file for each window. Its name gives the class and the SNR, as in the authors' loader."""

    def __init__(self, paths: list[Path]) -> None:
        self._entries: dict[int, _Entry] = {}
        for path in paths:
            number, target, snr_db = map(int, _V2_NAME.findall(path.name)[0])
            if self._entries.setdefault(number, _Entry(path, number, target, snr_db)).file != path:
                raise InputError(path, f"has the number of {self._entries[number].file.name}", "Remove one of them")
        with open_file(paths[0]) as file:
            self.samples = _iq_tensor(find_tensors(file, paths[0]), paths[0], 2).shape[1]

    def entries(self) -> Iterator[_Entry]:
        return (self._entries[number] for number in sorted(self._entries))

    def planes(self, number: int) -> NDArray[Any]:
        path, _, target, snr_db = self._entries[number]
        with open_file(path) as file:
            tensors = find_tensors(file, path)
            if (iq := _iq_tensor(tensors, path, 2)).shape[1] != self.samples:
                cause = f"has {iq.shape[1]} samples, and the set's first file {self.samples}"
                raise InputError(path, cause, DOWNLOAD_AGAIN)
            for name, named in (("y", target), ("snr", snr_db)):
                if name in tensors and (tensors[name].read(file) != named).any():
                    raise InputError(path, f"holds another {name} than its name says", "Give it its first name again")
            return iq.read(file)
