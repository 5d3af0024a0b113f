"""Choose the samples among the named arrays of a MATLAB or HDF5 file, and read them as interleaved I and Q."""

import io
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rfwarden.core.errors import InputError
from rfwarden.recordings.recording import MAX_FREQUENCY_HZ, MIN_CENTER_HZ, Description, Header
from rfwarden.recordings.sample_types import SIGMF_TYPES
from rfwarden.recordings.storage import RandomAccess

MAX_ARRAYS = 10_000
LONGEST_SETTING = 256
"""An array of no more numbers than this is not taken for samples."""

# Names, in lower case and without punctuation. XDelta and InputCenter are Keysight's and Tektronix's.
_RATE = re.compile(r"(fs|samp(le|ling)?(rate|freq|frequency))(hz|sps)?")
_PERIOD = re.compile(r"xdelta")
_CENTER = re.compile(r"(fc|cent(er|re)freq(uency)?|inputcenter)(hz)?")
_PLANES = [("i", "q"), ("re", "im"), ("real", "imag"), ("idata", "qdata")]
_SAVE = "Save the samples alone, as one complex vector"

Columns = Callable[[int, int], Sequence[NDArray[Any]]]
"""Reads from one sample up to another, as I and Q of shape (n,) each, or as one array in the order of a file."""


@dataclass(frozen=True)
class Array:
    """A named array, whose values have not been read."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    """Of one real number."""
    is_complex: bool
    open: Callable[[], AbstractContextManager[Columns]]

    @property
    def sizes(self) -> list[int]:
        """The lengths of its axes other than those of length 1, in rising order."""
        return sorted(size for size in self.shape if size != 1)

    @property
    def is_iq(self) -> bool:
        return len(self.sizes) == 1 if self.is_complex else self.sizes[:-1] == [2]


def _plain(name: str) -> str:
    return re.sub("[^a-z]", "", name.rpartition("/")[2].lower())


def is_setting(name: str) -> bool:
    """Whether a number of this name gives the sample rate or the centre."""
    return any(pattern.fullmatch(_plain(name)) for pattern in (_RATE, _PERIOD, _CENTER))


def array_header(
    path: Path, kind: str, arrays: Sequence[Array], settings: Mapping[str, float], type_is_stated: bool
) -> Header:
    """Return the header for the one array that clearly holds the samples. `kind` names the format in messages."""
    chosen = _choose(path, kind, [each for each in arrays if math.prod(each.shape) > LONGEST_SETTING])
    first = chosen[0]
    number = f"{first.dtype.kind}{8 * first.dtype.itemsize}"
    if f"c{number}" not in SIGMF_TYPES:
        cause = f"is a {kind} file whose {first.name!r:.60} holds {first.dtype}, which is not a sample type"
        raise InputError(path, cause, _SAVE)
    is_iq = first.is_iq or len(chosen) == 2
    if not is_iq and not type_is_stated:
        raise real_or_interleaved(path, f"is a {kind} file of real numbers", number)
    periods_s = _values(settings, _PERIOD)
    rates_hz = _values(settings, _RATE) or {1 / each for each in periods_s}
    centers_hz = _values(settings, _CENTER)
    # A lower one is in megahertz, or is a simulated carrier within the band.
    lowest_hz = max(MIN_CENTER_HZ, max(rates_hz, default=0) / 2)
    is_tuned = len(centers_hz) == 1 and lowest_hz <= max(centers_hz) <= MAX_FREQUENCY_HZ
    samples = Interleaved(tuple(chosen), np.dtype(f"<{first.dtype.kind}{first.dtype.itemsize}"), 1 + is_iq)
    description = Description(
        "header",
        SIGMF_TYPES[f"{'c' if is_iq else 'r'}{number}"],
        max(rates_hz) if len(rates_hz) == 1 else None,
        rate_doubt=f"it states {_listed(rates_hz)}" if len(rates_hz) > 1 else None,
        center_doubt=f"it states {_listed(centers_hz)}, not one tuning in Hz" if centers_hz and not is_tuned else None,
    )
    center_hz = max(centers_hz) if is_tuned else None
    return Header(description, [(0, samples.size)], 1, center_hz, type_is_certain=True, decoded=samples)


def real_or_interleaved(path: Path, cause: str, number: str) -> InputError:
    """Return the error for a flat run of real numbers, whose type is `number`, such as f32."""
    return InputError(
        path,
        f"{cause}, which may be a real signal or I and Q in turn",
        f"Give --format r{number} for the first, or --format c{number} for the second",
    )


def _values(settings: Mapping[str, float], pattern: re.Pattern[str]) -> set[float]:
    return {value for name, value in settings.items() if value and pattern.fullmatch(_plain(name))}


def _listed(values: set[float]) -> str:
    return " and ".join(f"{each:g}" for each in sorted(values)[:4])


def _choose(path: Path, kind: str, arrays: Sequence[Array]) -> list[Array]:
    """Return the array of samples, or those of I and of Q. Real vectors no longer than it, such as times, may exist."""
    vectors = [each for each in arrays if not each.is_complex and len(each.sizes) == 1]
    choices = [[each] for each in arrays if each not in vectors]
    for names in _PLANES:
        pair = [each for name in names for each in vectors if _plain(each.name) == name]
        if tuple(_plain(each.name) for each in pair) == names and len({(*a.sizes, a.dtype) for a in pair}) == 1:
            choices.append(pair)
    choices = choices or [[each] for each in vectors]
    if len(choices) == 1:
        first = choices[0][0]
        if (first.is_iq or first in vectors) and all(each.sizes[0] <= first.sizes[-1] for each in vectors):
            return choices[0]
    if not arrays:
        raise InputError(path, f"is a {kind} file with no array of over {LONGEST_SETTING} numbers", _SAVE)
    listed = ", ".join(f"{each.name:.40} {each.shape!s:.40}" for each in arrays[:4]) + ", ..." * (len(arrays) > 4)
    raise InputError(path, f"is a {kind} file without one clear run of samples: it holds {listed}", _SAVE)


@dataclass(frozen=True)
class Interleaved:
    """One array, or those of I and of Q, as the bytes of a headerless file."""

    arrays: tuple[Array, ...]
    dtype: np.dtype[Any]
    """Of the numbers in those bytes."""
    lanes: int
    """Numbers to a sample."""

    @property
    def size(self) -> int:
        return self.arrays[0].sizes[-1] * self.lanes * self.dtype.itemsize

    @contextmanager
    def open(self) -> Iterator[io.BufferedReader]:
        frame_bytes = self.lanes * self.dtype.itemsize
        with ExitStack() as stack:
            readers = [stack.enter_context(each.open()) for each in self.arrays]

            def read(position: int, count: int) -> memoryview:
                start, skipped = divmod(position, frame_bytes)
                stop = -(-(position + count) // frame_bytes)
                columns = [column for reader in readers for column in reader(start, stop)]
                with np.errstate(all="ignore"):
                    joined = np.stack(columns, axis=1) if len(columns) > 1 else columns[0]
                    raw = np.ascontiguousarray(joined, self.dtype).reshape(-1).view(np.uint8)
                return raw[skipped : skipped + count].data

            yield io.BufferedReader(RandomAccess(self.size, read))
