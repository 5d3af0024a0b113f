"""`detect`: a scan of an array or a file, whose bursts and tracks go into a DataFrame, a plot or a notebook."""

import logging
import os
import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from rfwarden.core.errors import InputError
from rfwarden.core.labels import UNKNOWN
from rfwarden.core.paths import StrPath, optional_path
from rfwarden.core.text import counted, format_hertz, format_hertz_range, format_seconds, printable
from rfwarden.model.model import Model
from rfwarden.model.recogniser import Recogniser
from rfwarden.recordings import Overrides, Recording, array_recording, open_recording
from rfwarden.recordings.npy import IN_MEMORY
from rfwarden.recordings.precedence import NO_OVERRIDES
from rfwarden.scan.fields import emitter_fields, json_fields
from rfwarden.scan.files import Found, Scanned, Warned, scan_events
from rfwarden.scan.spreadsheet import blank_row
from rfwarden.workflows.site import Site

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_log = logging.getLogger("rfwarden.recordings")
_KEPT_MODELS = 4
_SHOWN_ROWS = 20
_COLUMNS = (  # of bursts and of tracks
    *("track", "label", "drone", "confirmed", "identity", "bursts", "start_s", "first_s", "last_s", "duration_s"),
    *("frequency_hz", "offset_hz", "channels_hz", "bandwidth_hz", "period_s", "snr_db", "modulation", "nearest"),
)
_ARGUMENTS = {
    "--rate": "sample_rate_hz",
    "--center": "center_frequency_hz",
    "--format": "format",
    "--channel": "channel",
    "--swap-iq": "swap_iq",
}
_EXPONENTS = {"k": 3, "M": 6, "G": 9}
_FLAG = re.compile(
    rf"(?<!\S)(?P<flag>{'|'.join(_ARGUMENTS)})\b(?: (?P<number>[\d.]+)(?P<unit>[kMG])\b| (?P<type>[cr][fiu]\d\w*))?"
)


class Row(dict[str, Any]):
    """A burst or a track, as the JSON object of `scan`. Its keys are also attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"there is no field {name!r}, only {', '.join(self)}")
        return self[name]

    def __dir__(self) -> list[str]:
        return [*self, *super().__dir__()]


class Table(list[Row]):
    """A list of rows."""

    def __init__(self, rows: Iterable[Row], noun: str, bursts: "list[Row]", recording: Recording | None) -> None:
        super().__init__(rows)
        self._noun, self._bursts, self._recording = noun, bursts, recording

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave an array's samples out of a pickle, as they may be a memory map of any size."""
        kept = None if self._recording and self._recording.path == IN_MEMORY else self._recording
        return Table, (list(self), self._noun, self._bursts, kept)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the spectrogram, with a box around each burst in its track's colour, and return the axes."""
        from rfwarden.workflows.report.plot import plot_bursts

        if self._recording is None:
            raise InputError(IN_MEMORY, "is not kept in a pickled or copied result", "Plot the original result")
        return plot_bursts(self._recording, self._bursts, ax)

    def to_pandas(self) -> Any:
        """Return a `pandas.DataFrame`. It has its columns even if nothing was found, as `DataFrame([])` has not."""
        return import_module("pandas").DataFrame(self or [blank_row(self._noun == "track")])[: len(self)]

    def _repr_html_(self) -> str:
        return self.html()

    def html(self, warnings: Iterable[str] = ()) -> str:
        """Return its first rows as an HTML table, below these warnings."""
        from rfwarden.workflows.report.page import render

        rows = self[:_SHOWN_ROWS]
        columns = [name for name in _COLUMNS if name == "label" or any(row.get(name) is not None for row in rows)]
        cells = [[_in_words(name, row[name]) for name in columns] for row in rows]
        return render("table.html", columns=columns, rows=cells, count=len(self), noun=self._noun, warnings=warnings)


def _in_words(name: str, value: Any) -> str:
    if value is None:
        return UNKNOWN if name == "label" else ""
    if name == "identity":
        return str(value["serial"] or value["source"])
    if name == "channels_hz":
        return format_hertz_range(value[0], value[-1], 6)
    if name.endswith("_hz"):
        return format_hertz(value, 6 if name == "frequency_hz" else 3)
    return format_seconds(value, 4) if name.endswith("_s") else f"{value:.1f}" if name == "snr_db" else str(value)


@dataclass(frozen=True, repr=False)
class ScanResult:
    """What `detect` found."""

    bursts: Table
    tracks: Table
    """One row for each emitter."""
    warnings: tuple[str, ...] = ()
    """Why the result may be wrong or incomplete, such as clipping or a dead input."""

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the spectrogram, with a box around each burst in its track's colour, and return the axes."""
        return self.bursts.plot(ax)

    def __repr__(self) -> str:
        labels = dict.fromkeys(each["label"] or UNKNOWN for each in self.tracks)
        counts = f"{counted(len(self.bursts), 'burst')} in {counted(len(self.tracks), 'track')}"
        return printable(f"<{counts}{': ' * bool(labels)}{', '.join(labels)}>")

    def _repr_html_(self) -> str:
        return self.tracks.html(self.warnings)


def detect(
    samples: ArrayLike | StrPath | Recording,
    sample_rate_hz: float | None = None,
    center_frequency_hz: float | None = None,
    model: StrPath | Model | Recogniser = "drones",
    *,
    format: str | None = None,
    channel: int | None = None,
    swap_iq: bool = False,
    home: StrPath | None = None,
) -> ScanResult:
    """Find the emitters in an array of IQ samples or in a recording, exactly as `rfwarden scan` does.

    An array is complex, (n,), or holds I and Q, (n, 2) or (2, n), and needs `sample_rate_hz`. For a file, the arguments
    win over its metadata. A model's name or path includes the additions of the site at `home`, and is loaded once.
    Bad input raises `InputError`, and each of the result's `warnings` is also logged.

    >>> import numpy as np
    >>> samples = np.random.default_rng(0).normal(0, 0.01, 200_000).view(complex)
    >>> samples[40_000:50_000] += 0.5 * np.exp(2j * np.pi * 0.1 * np.arange(10_000))
    >>> found = detect(samples, sample_rate_hz=1e6, center_frequency_hz=433.92e6)
    >>> found, round(found.bursts[0].frequency_hz, -3)
    (<1 burst in 1 track: unknown>, 434020000.0)
    """
    try:
        overrides = Overrides(format, sample_rate_hz, center_frequency_hz, channel, swap_iq)
        return _scan(samples, overrides, model, optional_path(home))
    except InputError as error:
        subject = _ARGUMENTS.get(str(error.subject), error.subject)
        raise InputError(subject, _with_arguments(error.cause), _with_arguments(error.remedy)) from error.__cause__


def _with_arguments(message: str) -> str:
    """Return a message of the readers, which name the flags of `scan`, with the arguments of `detect` instead.

    >>> _with_arguments("Give --format ci8, and the rate with --rate, such as --rate 2.4M")
    "Give format='ci8', and the rate with sample_rate_hz=, such as sample_rate_hz=2.4e6"
    """

    def argument(match: re.Match[str]) -> str:
        value = f"{match['number']}e{_EXPONENTS[match['unit']]}" if match["number"] else ""
        return f"{_ARGUMENTS[match['flag']]}={repr(match['type']) if match['type'] else value}"

    return _FLAG.sub(argument, message)


def _scan(
    samples: ArrayLike | StrPath | Recording,
    overrides: Overrides,
    model: StrPath | Model | Recogniser,
    home: Path | None,
) -> ScanResult:
    if isinstance(samples, str | os.PathLike):
        name, recording = os.fspath(samples), open_recording(Path(samples), overrides, quiet=True)
    elif isinstance(samples, Recording):
        if overrides != NO_OVERRIDES:
            raise InputError(samples.path, "is already open", "Give its format, rate and centre to open_recording")
        name, recording = str(samples.path), samples
    else:
        recording = array_recording(samples, overrides)
        name = str(recording.path)
    bursts, tracks, warnings = list[Row](), list[Row](), list[str]()
    for event in scan_events(name, recording, _recogniser(model, home)):
        if isinstance(event, Found):
            bursts.append(Row(json_fields(name, event.detection, event.start_time)))
        elif isinstance(event, Scanned):
            tracks += (Row(emitter_fields(name, each, event.start_time)) for each in event.summary.tracks)
        elif isinstance(event, Warned):
            warnings.append(_with_arguments(event.message))
            _log.warning("%s", printable(f"{name}: {warnings[-1]}"))
    return ScanResult(
        Table(bursts, "burst", bursts, recording), Table(tracks, "track", bursts, recording), tuple(warnings)
    )


def _recogniser(model: StrPath | Model | Recogniser, home: Path | None) -> Recogniser:
    if isinstance(model, Recogniser):
        return model
    if isinstance(model, Model):
        return _of_model(model)
    name = os.fspath(model)
    return _of_site(name, home, Site(name, home).stamp())


_of_model = lru_cache(_KEPT_MODELS)(Recogniser)


@lru_cache(_KEPT_MODELS)
def _of_site(name: str, home: Path | None, stamp: Hashable) -> Recogniser:
    """Load a site's model. `stamp` only keys the cache, so that a model that has changed is loaded again."""
    return Recogniser(Site(name, home, lambda message: _log.warning("%s", printable(message))).open())
