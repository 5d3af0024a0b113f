"""Reading RadioML 2018.01A of O'Shea, Roy and Clancy, from its HDF5 file or from the .tar.gz in which that comes.

X holds frames of 1,024 samples as (frames, 1024, 2), Y their classes, one-hot, and Z their SNRs.
"""

import io
import logging
import re
import tarfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rfwarden.core.errors import InputError
from rfwarden.core.text import printable
from rfwarden.datasets.downloads import DOWNLOAD_AGAIN, TESTED_EVERY, IndexedGzip, Member, Part
from rfwarden.datasets.noisy_drone import LARGEST_SNR_DB, Window, window_of
from rfwarden.dsp.bursts import Burst, BurstSegment, Context
from rfwarden.recordings import Recording, find_recordings
from rfwarden.recordings.hdf5 import check_size, explain_hdf5_errors, open_hdf5, own_objects
from rfwarden.recordings.storage import RandomAccess, open_file, suffix_of, tar_entries
from rfwarden.simulate.windows import FDL_RATE_HZ

_log = logging.getLogger("rfwarden.recordings")

# The order of Y's columns. The set's own classes.txt has another, which is wrong: see docs/data-sets.md.
CLASSES = (
    *("ook", "4ask", "8ask", "bpsk", "qpsk", "8psk", "16psk", "32psk", "16apsk", "32apsk", "64apsk", "128apsk"),
    *("16qam", "32qam", "64qam", "128qam", "256qam", "am-ssb-wc", "am-ssb-sc", "am-dsb-wc", "am-dsb-sc"),
    *("fm", "gmsk", "oqpsk"),
)
MOST_EACH = 160
"""Frames of one class and SNR, of the set's 4,096. That makes 99,840, about as many as Noisy Drone RF has."""
MOST_FRAMES = 4_000_000  # the set has 2,555,904
_LONGEST_FRAME = 1 << 20
_BAND_SHARE = 0.25  # of the sample rate; at 8 samples a symbol, the widest roll-off fills this much
_LEAST_EXCESS = 0.01  # the set's lowest SNR
_ROWS = 1 << 15  # of labels, read at once
_HDF5 = (".hdf5", ".h5")
_NAME = re.compile(r"GOLD_XYZ.*\.hdf5")
_ARCHIVE = re.compile(r"2018\.01.*\.(tar\.gz|tgz)")


@dataclass(frozen=True, kw_only=True)
class Frame(Window):
    """One frame, which a centred signal fills from end to end."""

    def as_burst(self) -> BurstSegment:
        """Return the whole frame as a burst. The detector would take its AM or narrow FM for a carrier, and drop it."""
        samples = np.concatenate(list(self.blocks()))
        # Most bins hold only noise, whose power is exponential, with a median of ln 2 times its mean.
        taper = np.hanning(len(samples) + 2)[1:-1]
        noise_power = float(np.median(np.abs(np.fft.fft(samples * taper)) ** 2) / (np.log(2) * (taper @ taper))) + 1e-30
        excess = max(float(np.mean(np.abs(samples) ** 2, dtype=float)) / noise_power - 1, _LEAST_EXCESS)
        burst = Burst(0, self.duration_s, 0, _BAND_SHARE * self.sample_rate_hz, 10 * np.log10(excess / _BAND_SHARE))
        return BurstSegment(burst, samples, self.sample_rate_hz, noise_power, context=Context(cut_short=True))


@dataclass(frozen=True)
class RadioMl:
    """The set, found and not yet read."""

    path: Path
    name: str = "RadioML 2018"

    def read(self, part: Part) -> list[tuple[str, Recording]]:
        """Return the labels and frames of one part: of each class and SNR, the first for training or the last."""
        frames = _Frames(self.path)
        classes, snrs_db = frames.labels()
        order = np.lexsort((snrs_db, classes))
        cells = np.split(order, np.flatnonzero(np.diff(classes[order]) | (np.diff(snrs_db[order]) != 0)) + 1)
        numbers = []
        for cell in cells:
            count = min(len(cell), MOST_EACH)
            tested = count // TESTED_EVERY
            numbers += (cell[: count - tested] if part == "train" else cell[len(cell) - tested :]).tolist()
        if any(len(cell) > MOST_EACH for cell in cells):
            cause = f"{self.path}: using {MOST_EACH} frames of each class and SNR, for training and test together"
            _log.warning("%s", printable(cause))
        return [(CLASSES[classes[number]], frames.frame(number, snrs_db[number])) for number in sorted(numbers)]


def find_radioml(path: Path, members: Sequence[Member]) -> RadioMl | None:
    """Return the set among the files of a download, or None. Under another name, it must be the only HDF5 file."""
    named = [each for each in members if _NAME.fullmatch(each.name.name)]
    loose = [each.path for each in members if not each.inside]
    arrays = [each for each in loose if suffix_of(each) in _HDF5]
    files = [each.path for each in named if not each.inside] + [each for each in loose if _ARCHIVE.fullmatch(each.name)]
    if named and not files:
        raise InputError(named[0].path, "holds RadioML 2018 in another archive than DeepSig's own", "Unpack it")
    if not files and len(arrays) == 1 and _has_its_arrays(arrays[0]):
        files = arrays
    if not files:
        return None
    own = {*files, *(each.path for each in named)}
    if others := [each for each in find_recordings(path).recordings if each not in own]:
        raise InputError(path, f"holds RadioML 2018 and other recordings, such as {others[0].name}", "Keep them apart")
    return RadioMl(files[0])


def _has_its_arrays(path: Path) -> bool:
    with open_file(path) as file, open_hdf5(path, file) as root, explain_hdf5_errors(path):
        return {"X", "Y", "Z"} <= set(root)


class _Frames:
    """The set's file, which stays open."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock, self._gzip = path, threading.Lock(), None
        with ExitStack() as stack:
            with open_file(path):  # for its messages
                file = stack.enter_context(path.open("rb"))
            if _ARCHIVE.fullmatch(path.name):
                self._gzip = IndexedGzip(path, file)
                file = _member_of_tar(path, self._gzip)
            size = file.seek(0, io.SEEK_END)
            root = stack.enter_context(open_hdf5(path, file))
            with explain_hdf5_errors(path):
                objects = own_objects(path, root)
                arrays: list[Any] = [objects.get(name) for name in "XYZ"]
                self._x, self._y, self._z = arrays
                _check_layout(path, arrays)
                for array in arrays:
                    check_size(path, array, size)
            weakref.finalize(self, stack.pop_all().close)

    def labels(self) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Return each frame's class number and SNR."""
        with explain_hdf5_errors(self._path):
            classes = np.concatenate(list(self._classes()))
            snrs_db = self._z[()].reshape(-1).astype(float)
        if not (np.abs(snrs_db) <= LARGEST_SNR_DB).all():
            raise InputError(self._path, "has an SNR in Z that is unlike the set's", DOWNLOAD_AGAIN)
        if self._gzip:
            self._gzip.verify()
        return classes, snrs_db

    def _classes(self) -> Iterator[NDArray[np.int64]]:
        for start in range(0, len(self._y), _ROWS):
            is_set = self._y[start : start + _ROWS] != 0
            if (is_set.sum(axis=1) != 1).any():
                raise InputError(self._path, "has a row of Y that does not mark one class", DOWNLOAD_AGAIN)
            yield is_set.argmax(axis=1)

    def frame(self, number: int, snr_db: float) -> Frame:
        window = window_of(self._path, number, float(snr_db), self._x.shape[1], self._planes)
        # The set states no rate. This nominal one is that of the bundled modulation model.
        return Frame(**vars(replace(window, sample_rate_hz=FDL_RATE_HZ)))

    def _planes(self, number: int) -> NDArray[Any]:
        with self._lock, explain_hdf5_errors(self._path):
            return self._x[number].T


def _check_layout(path: Path, arrays: list[Any]) -> None:
    x, y, z = (tuple[int, ...](getattr(array, "shape", None) or ()) for array in arrays)
    fits = len(x) == 3 and x[0] and 0 < x[1] <= _LONGEST_FRAME and x[2] == 2
    if not fits or y != (x[0], len(CLASSES)) or z not in (x[:1], (x[0], 1)) or arrays[0].dtype.kind != "f":
        cause = f"has no arrays X of floats (frames, samples, 2), Y (frames, {len(CLASSES)}) and Z (frames, 1)"
        raise InputError(path, cause, "Give RadioML 2018.01A")
    if x[0] > MOST_FRAMES:
        raise InputError(path, f"has over {MOST_FRAMES:,} frames, which is the limit", "Give RadioML 2018.01A")


def _member_of_tar(path: Path, gzip: IndexedGzip) -> io.BufferedReader:
    """Return the archive's HDF5 file."""
    try:
        entries = tar_entries(io.BufferedReader(RandomAccess(2**62, gzip.read)))
        found = next((each for each in entries if each.isfile() and _NAME.fullmatch(Path(each.name).name)), None)
    except tarfile.TarError:
        found = None
    if found is None:
        raise InputError(path, "does not hold RadioML's GOLD_XYZ_OSC.0001_1024.hdf5", "Download it again")
    start = found.offset_data
    return io.BufferedReader(RandomAccess(found.size, lambda position, count: gzip.read(start + position, count)))
