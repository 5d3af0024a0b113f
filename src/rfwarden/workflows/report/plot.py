"""A scan's spectrogram and boxes on matplotlib's axes, for a notebook or a figure of one's own."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps, pyplot
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch

from rfwarden.core.labels import UNKNOWN
from rfwarden.core.text import printable
from rfwarden.recordings import Recording
from rfwarden.workflows.report.spectrogram import draw_views, whole_view

_COLOURS = [colormaps["tab10"](each) for each in (1, 9, 2, 6, 8, 0, 3, 4, 5)]  # those that show best on grey first


def plot_bursts(recording: Recording, bursts: Iterable[Mapping[str, Any]], axes: Axes | None = None) -> Axes:
    """Draw the recording with its bursts, given as their JSON objects. The legend names the largest tracks."""
    axes = axes or pyplot.subplots(figsize=(10, 4), layout="constrained")[1]
    view, centres_hz = whole_view(recording), {each.center_frequency_hz for each in recording.segments}
    centre_hz = recording.center_frequency_hz if len(centres_hz) == 1 else None
    low_mhz, high_mhz = (np.add((view.low_hz, view.high_hz), centre_hz or 0) / 1e6).tolist()
    shades = draw_views(recording, [view])[view].shades()
    axes.imshow(shades, "gray", aspect="auto", vmin=0, vmax=255, extent=(view.start_s, view.end_s, low_mhz, high_mhz))
    tracks = defaultdict[int, list[Mapping[str, Any]]](list)
    for burst in bursts:
        tracks[burst["track"]].append(burst)
    legend = []
    for rank, (number, own) in enumerate(sorted(tracks.items(), key=lambda each: -len(each[1]))):
        colour = _COLOURS[rank] if rank < len(_COLOURS) else "white"
        boxes = [_corners(each, centre_hz or 0) for each in own]
        axes.add_collection(PolyCollection(boxes, facecolors="none", edgecolors=colour, linewidths=1), autolim=False)
        if rank < len(_COLOURS):
            label = next((each["label"] for each in reversed(own) if each["label"]), UNKNOWN)
            legend.append(Patch(edgecolor=colour, facecolor="none", label=printable(f"{number}: {label}")))
    if legend:
        for text in axes.legend(handles=legend, loc="upper left", bbox_to_anchor=(1, 1), title="Track").get_texts():
            text.set_parse_math(False)  # a label may hold a $
    axes.set(xlabel="Time (s)", ylabel=f"{'Offset' if centre_hz is None else 'Frequency'} (MHz)")
    axes.ticklabel_format(useOffset=False)
    return axes


def _corners(burst: Mapping[str, Any], centre_hz: float) -> list[tuple[float, float]]:
    start_s, end_s = burst["start_s"], burst["start_s"] + burst["duration_s"]
    low_mhz, high_mhz = ((centre_hz + burst["offset_hz"] + side * burst["bandwidth_hz"] / 2) / 1e6 for side in (-1, 1))
    return [(start_s, low_mhz), (end_s, low_mhz), (end_s, high_mhz), (start_s, high_mhz)]
