"""The record of a training run's rounds: JSON lines, and a figure."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from rfwarden.core.atomic import replacing
from rfwarden.federated.messages import RECORD, RoundRecord, Task

_OUTCOMES = {
    "not asked": "#ffffff",
    "used": "#0072b2",
    "used late": "#56b4e9",
    "left out": "#e69f00",
    "refused or missing": "#b2182b",
    "at work": "#cccccc",
}
_MOST_NAMED = 30  # sensors


def write_round_report(records: Sequence[RoundRecord], folder: Path) -> None:
    """Write rounds.jsonl and rounds.png."""
    with replacing(folder / "rounds.jsonl") as file:
        file.writelines(RECORD.dump_json(record) + b"\n" for record in records)
    rounds = [record for record in records if record.task is Task.TRAIN]
    numbers = [record.round + 1 for record in rounds]
    figure = Figure(figsize=(11, 7), layout="constrained")
    (loss, accuracy), (upload, outcomes) = figure.subplots(2, 2, sharex=True)
    loss.plot(numbers, [record.loss for record in rounds], ".-")
    loss.set_title("Median loss, as the sensors claim")
    accuracy.plot(numbers, [record.claimed_accuracy for record in rounds], ".-", label="training examples, as claimed")
    if any(record.accuracy is not None for record in rounds):
        accuracy.plot(numbers, [record.accuracy for record in rounds], ".-", label="validation recordings")
    accuracy.set_title("Accuracy of the network alone")
    accuracy.legend()
    upload.bar(numbers, [sum(record.upload_bytes.values()) / 1e6 for record in rounds])
    upload.set(title="Upload of all sensors, MB", xlabel="round")
    upload.xaxis.set_major_locator(MaxNLocator(integer=True))
    _draw_outcomes(outcomes, rounds)
    with replacing(folder / "rounds.png") as file:
        figure.savefig(file, format="png", dpi=100)


def _draw_outcomes(axes: Axes, rounds: Sequence[RoundRecord]) -> None:
    sensors = sorted({name for record in rounds for name in record.asked})
    table = np.array([[list(_OUTCOMES).index(_outcome(record, name)) for record in rounds] for name in sensors])
    extent = (0.5, len(rounds) + 0.5, len(sensors) - 0.5, -0.5)
    colours = ListedColormap(list(_OUTCOMES.values()))
    axes.imshow(table, colours, aspect="auto", interpolation="nearest", vmin=0, vmax=colours.N - 1, extent=extent)
    if len(sensors) <= _MOST_NAMED:
        axes.set_yticks(range(len(sensors)), sensors, parse_math=False)
    axes.set(title="Each sensor's updates", xlabel="round")
    handles = [Patch(facecolor=colour, edgecolor="grey", label=name) for name, colour in _OUTCOMES.items()]
    axes.legend(handles=handles, loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=3, fontsize="small")


def _outcome(record: RoundRecord, sensor: str) -> str:
    """Return what became of a sensor's update in a round, as a key of `_OUTCOMES`."""
    if sensor in record.admitted:
        if sensor in record.left_out:
            return "left out"
        return "used late" if record.staleness[sensor] else "used"
    if sensor in record.upload_bytes or sensor in record.missing:
        return "refused or missing"
    return "at work" if sensor in record.asked else "not asked"
