"""Laying out boxes and their labels over a spectrogram."""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rfwarden.scan.pipeline import Detection
from rfwarden.workflows.report.axes import HERTZ, SECONDS, Axis, axis_with_unit
from rfwarden.workflows.report.spectrogram import View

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
