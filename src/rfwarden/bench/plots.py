"""An experiment's plots, side by side in one image."""

from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rfwarden.bench.definition import Definition, Plot
from rfwarden.bench.experiment import Result
from rfwarden.bench.figures import at, rows_of
from rfwarden.core.atomic import replacing
from rfwarden.core.errors import InputError
from rfwarden.core.text import printable
from rfwarden.core.units import format_number

_ACROSS = 2
_STYLES = ("-", "--", ":")
_COLOURS = 10  # in matplotlib's cycle


def write_plots(definition: Definition, result: Result, path: Path) -> None:
    found = [
        (plot, {printable(name): row for name, row in rows_of(plot, result).items() if at(row, plot.y) is not None})
        for plot in definition.plots
    ]
    if not (drawn := [(plot, rows) for plot, rows in found if rows]):
        return
    across, down = min(len(drawn), _ACROSS), -(-len(drawn) // _ACROSS)
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):
        figure = Figure(figsize=(5.5 * across, 3.8 * down), layout="constrained")
        for number, (plot, rows) in enumerate(drawn, 1):
            axes = figure.add_subplot(down, across, number, title=printable(plot.title))
            first = at(next(iter(rows.values())), plot.y)
            try:
                if isinstance(first, dict) and any(isinstance(each, dict) for each in first.values()):
                    _heat_map(axes, first)
                else:
                    (_lines if isinstance(first, dict | list) else _bars)(axes, plot, rows)
            except (TypeError, ValueError) as error:
                remedy = "Make y lead to a number, a list or a confusion, and x to a list as long. The runs are kept"
                raise InputError(f"the plot of {plot.y!r}", "cannot be drawn", remedy) from error
            axes.set_xlabel(printable(plot.x_label))
        with replacing(path) as file:
            figure.savefig(file, format="png", dpi=90)


def _bars(axes: Axes, plot: Plot, rows: dict[str, Any]) -> None:
    deviations = [at(at(row, "spread"), plot.y) or 0 for row in rows.values()]
    bars = axes.barh(list(rows), [at(row, plot.y) for row in rows.values()], xerr=deviations)
    axes.bar_label(bars, fmt=format_number, padding=3)
    axes.margins(x=0.12)
    axes.invert_yaxis()


def _lines(axes: Axes, plot: Plot, rows: dict[str, Any]) -> None:
    for number, (name, row) in enumerate(rows.items()):
        values = at(row, plot.y)
        points = values if isinstance(values, dict) else dict(enumerate(values, 1))
        x = at(row, plot.x) if plot.x else [float(key) for key in points]
        axes.plot(x, list(points.values()), _STYLES[number // _COLOURS % len(_STYLES)], marker=".", label=name)
    if isinstance(values, list) and not plot.x:
        axes.locator_params(axis="x", integer=True)
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")


def _heat_map(axes: Axes, table: dict[str, dict[str, float]]) -> None:
    columns = list(dict.fromkeys(column for row in table.values() for column in row))
    values = np.array([[row.get(column, 0) for column in columns] for row in table.values()])
    axes.imshow(values, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    axes.set_xticks(range(len(columns)), columns, rotation=30, ha="right")
    axes.set_yticks(range(len(table)), list(table))
    for (row, column), value in np.ndenumerate(values):
        axes.text(column, row, f"{value:.2f}", ha="center", va="center", color="white" if value > 0.5 else "black")
