"""A spectrogram of fixed size from a stream of any length."""
# MERGED workflows.report.panel: Laying out boxes and their labels over a spectrogram.

import base64
import io
import math
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft

from rfwarden.core.arrays import Floats, Samples
from rfwarden.scan.pipeline import Detection
from rfwarden.workflows.report.page import HERTZ, SECONDS, Axis, axis_with_unit

_COLUMNS = 1000
_ROWS = 256
# A maximum over single frames would lift the noise above weak bursts.
_AVERAGED_FRAMES = 8
_CONTRAST_DB = (15, 50)


@dataclass(frozen=True)
class View:
    """A part of a recording. Frequencies are offsets from its centre."""

    start_s: float
    end_s: float
    low_hz: float
    high_hz: float


class Spectrogram:
    """A column holds the highest power of its stretch, so a short burst in a long recording still shows."""

    def __init__(self, view: View, sample_rate_hz: float, offset_hz: float = 0.0) -> None:
        """`offset_hz` is where the middle of the stream's band lies."""
        self._rate_hz = sample_rate_hz
        self._first = round(view.start_s * sample_rate_hz)
        self._count = max(round(view.end_s * sample_rate_hz) - self._first, 1)
        wanted = _ROWS * sample_rate_hz / (view.high_hz - view.low_hz)
        # A short view shares its few samples between time and frequency.
        self._size = 1 << max(round(math.log2(min(wanted, math.sqrt(self._count * wanted / _COLUMNS) * 2))), 3)
        self._window = np.hanning(self._size + 2)[1:-1].astype(np.float32)
        self._group = self._size * min(max(self._count // (self._size * _COLUMNS), 1), _AVERAGED_FRAMES)
        self._groups = max(self._count // self._group, 1)
        self._power = np.zeros((min(self._groups, _COLUMNS), self._size), np.float32)
        edges = (np.array([view.low_hz, view.high_hz]) - offset_hz) / sample_rate_hz + 0.5
        self._rows = slice(math.floor(edges[0] * self._size + 0.5), math.ceil(edges[1] * self._size + 0.5))
        self._held: Samples = np.empty(0, np.complex64)
        self._seen = self._done = 0

    def skip_to(self, time_s: float) -> None:
        """Leave a gap dark: the next samples begin at this time."""
        self._seen, self._held = round(time_s * self._rate_hz), self._held[:0]
        self._done = max(self._seen - self._first, 0) // self._group

    def feed(self, block: Samples) -> None:
        """Take the next samples of the whole stream."""
        first = self._first - self._seen
        self._seen += len(block)
        held = np.concatenate((self._held, block[max(first, 0) : max(first + self._count, 0)]))
        groups = len(held) // self._group
        self._held = held[groups * self._group :]
        if groups:
            frames = held[: groups * self._group].reshape(groups, -1, self._size) * self._window
            power = (np.abs(fft.fft(frames, overwrite_x=True)) ** 2).mean(axis=1)
            columns = (self._done + np.arange(groups)) * len(self._power) // self._groups
            reached, starts = np.unique(columns, return_index=True)
            self._power[reached] = np.maximum(self._power[reached], np.maximum.reduceat(power, starts))
            self._done += groups

    def levels_db(self) -> Floats:
        """(rows, columns), with the highest frequency first."""
        return 10 * np.log10(fft.fftshift(self._power, axes=1)[:, self._rows].T[::-1] + 1e-30)

    def data_url(self) -> str:
        """A grey picture, in which the noise is nearly black."""
        # Deferred, as an evaluation's report needs no matplotlib.
        from matplotlib.image import imsave

        levels, is_lit = self.levels_db(), self._power.any(axis=1)
        lit = levels[:, is_lit] if is_lit.any() else levels  # gaps say nothing of the noise
        top = float(np.quantile(lit, 0.9995))
        floor = float(np.quantile(np.median(lit, axis=1), 0.25))
        # A recording with no noise has no floor to speak of.
        floor = max(floor, top - 2 * _CONTRAST_DB[1])
        span = float(np.clip(top - floor, *_CONTRAST_DB))
        file = io.BytesIO()
        imsave(file, levels, floor - 0.08 * span, floor + 1.15 * span, "gray", "jpeg", pil_kwargs={"quality": 70})
        return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


_LEFT, _RIGHT, _TOP, _BOTTOM = 72, 1040, 8, 348
_MARGIN = 1.5  # around a burst, so that the outline does not hide it
_TAG_HEIGHT = 16
_TAG_CHARACTERS = 28
_TAGS_EACH = 2


@dataclass(frozen=True)
class Key:
    """How an emitter is shown."""

    name: str
    style: str
    """Classes of the style sheet."""


@dataclass(frozen=True)
class Rectangle:
    x: float
    y: float
    width: float
    height: float

    def meets(self, other: "Rectangle") -> bool:
        return -other.width < other.x - self.x < self.width and -other.height < other.y - self.y < self.height

    def holds(self, other: "Rectangle") -> bool:
        return 0 <= other.x - self.x <= self.width - other.width and 0 <= other.y - self.y <= self.height - other.height


@dataclass(frozen=True)
class Box:
    at: Rectangle
    key: Key
    detection: Detection


@dataclass(frozen=True)
class Tag:
    at: Rectangle
    text: str
    style: str


@dataclass(frozen=True)
class Panel:
    view: View
    picture: str
    time: Axis
    frequency: Axis
    boxes: list[Box]
    tags: list[Tag]


def lay_out(
    view: View, picture: str, centre_hz: float | None, detections: Sequence[Detection], keys: Mapping[int | None, Key]
) -> Panel:
    """Earlier detections are the first to get a label. Without `centre_hz`, the axis shows offsets."""
    shift_hz = centre_hz or 0.0
    time = axis_with_unit("Time", (view.start_s, view.end_s), (_LEFT, _RIGHT), SECONDS)
    name = "Offset" if centre_hz is None else "Frequency"
    frequency = axis_with_unit(name, (view.low_hz + shift_hz, view.high_hz + shift_hz), (_BOTTOM, _TOP), HERTZ)
    boxes = []
    for detection in detections:
        burst = detection.burst
        left, right = time.place(burst.start_s) - _MARGIN, time.place(burst.end_s) + _MARGIN
        top = frequency.place(burst.high_hz + shift_hz) - _MARGIN
        bottom = frequency.place(burst.low_hz + shift_hz) + _MARGIN
        boxes.append(Box(Rectangle(left, top, right - left, bottom - top), keys[detection.track], detection))
    return Panel(view, picture, time, frequency, boxes, _tags(boxes))


def _tags(boxes: Sequence[Box]) -> list[Tag]:
    """Labels for a few boxes of each emitter, where they touch no other label and no other outline."""
    frame = Rectangle(_LEFT, _TOP, _RIGHT - _LEFT, _BOTTOM - _TOP)
    tags: list[Tag] = []
    placed: Counter[Key] = Counter()
    for box in boxes:
        if placed[box.key] == _TAGS_EACH:
            continue
        name = box.key.name
        text = name if len(name) <= _TAG_CHARACTERS else f"{name[: _TAG_CHARACTERS - 1]}…"
        for spot in _spots(box.at, _text_width(text) + 8):
            # Inside another box a label would seem to name that one, unless it is a mere backdrop.
            others = (
                other.at
                for other in boxes
                if other is not box and not (other.at.width > frame.width / 3 and other.at.holds(spot))
            )
            if frame.holds(spot) and not any(map(spot.meets, (*(tag.at for tag in tags), *others))):
                tags.append(Tag(spot, text, box.key.style))
                placed[box.key] += 1
                break
    return tags


def _spots(box: Rectangle, width: float) -> list[Rectangle]:
    """Above the box, below it, and just inside a large one."""
    heights = [box.y - _TAG_HEIGHT, box.y + box.height]
    if box.width > width and box.height > 2 * _TAG_HEIGHT:
        heights.append(max(box.y, _TOP))
    lefts = (max(box.x, _LEFT), min(box.x + box.width, _RIGHT) - width)
    return [Rectangle(x, y, width, _TAG_HEIGHT) for y in heights for x in lefts]


def _text_width(text: str) -> float:
    """In an 11-pixel monospaced font."""
    return sum(11.5 if unicodedata.east_asian_width(character) in "WF" else 6.7 for character in text)
