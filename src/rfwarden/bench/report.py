"""A benchmark's result as Markdown tables and plots, and the results page that gathers them.

`python -m rfwarden.bench.report docs/results.md` fills that page from the JSON files beside it.
"""

import html
import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rfwarden.bench.definition import Definition, Plot, Result, Table, find_definition, read_definition
from rfwarden.core.atomic import replacing
from rfwarden.core.errors import InputError
from rfwarden.core.text import format_number, printable

_BYTES_PER_MB = 1e6
_SYNTAX = re.compile(r"[\\`*\[\]|]")
_ACROSS = 2
_STYLES = ("-", "--", ":")
_COLOURS = 10  # in matplotlib's cycle
_BLOCK = re.compile(r"<!-- bench (\S+) -->\n.*?<!-- end -->", re.DOTALL)
_IMAGE = re.compile(r"!\[.*?\]\(\w+/(\S+)\.png\)")


def _at(tree: Any, path: str) -> Any:
    """Return the value at a path, or None. A figure whose name ends in `_bytes` is given in megabytes."""
    for key in filter(None, path.split("/")):
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree / _BYTES_PER_MB if path.endswith("_bytes") and isinstance(tree, int | float) else tree


def _has_path(tree: Any, path: str) -> bool:
    """Return whether the path exists. It may hold a null, which is a figure that the run did not reach."""
    parent, _, key = path.strip("/").rpartition("/")
    return not key or (isinstance(found := _at(tree, parent), dict) and key in found)


def _rows_of(view: Table | Plot, result: Result) -> dict[str, Any]:
    rows = {result["experiment"]: result} if view.rows == "." else _at(result, view.rows)
    return {name: rows[name] for name in view.only or rows if name in rows} if isinstance(rows, dict) else {}


def markdown(definition: Definition, result: Result) -> str:
    """Return a line with the command, the data, the seeds and the hardware, and then each table."""
    command = f"rfwarden bench {_escaped(result['experiment'])}" + " --data DIR" * (result["data"] == "real")
    command += f" --scale {result['scale']}" * (result["scale"] != "default")
    most = max((run.get("seeds", 1) for run in result.get("runs", {}).values()), default=1)
    seeds = f"{most} seeds where a deviation is shown, else one" if most > 1 else "one seed"
    tables = (_table(table, rows) for table in definition.tables if (rows := _rows_of(table, result)))
    return "\n\n".join((f"`{command}`: {result['data']} data; {seeds}; {result['hardware']}.", *tables))


def _table(table: Table, rows: dict[str, Any]) -> str:
    headings = [table.heading, *table.columns, *["The paper"] * bool(table.paper)]
    lines = [_table_row(headings), "|" + "---|" * len(headings)]
    for name, row in rows.items():
        cells = [_cell(_at(row, path), _at(_at(row, "spread"), path)) for path in table.columns.values()]
        cells[:1] = [_at(row, "skipped") or "".join(cells[:1])]
        lines.append(_table_row([name, *cells, *[table.paper.get(name, "")] * bool(table.paper)]))
    measured = [row for row in rows.values() if not _at(row, "skipped")]
    for path in table.columns.values():
        if measured and not any(_has_path(row, path) for row in measured):
            lines += ["", f"No row has a figure at {_escaped(path)}. The JSON shows the paths that there are."]
    return "\n".join(([f"{_escaped(table.title)}:", ""] if table.title else []) + lines)


def _table_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(_escaped, cells))} |"


def _escaped(text: str) -> str:
    return _SYNTAX.sub(r"\\\g<0>", html.escape(printable(text), quote=False))


def _cell(value: Any, deviation: Any = None) -> str:
    if isinstance(value, list):
        return ", ".join(map(_cell, value)) or "none"
    if not isinstance(value, int | float):
        return "" if value is None else str(value)
    digits = 0 if isinstance(value, int) or abs(value) >= 100 else 1 if abs(value) >= 10 else 2 if abs(value) > 1 else 3
    return f"{value:,.{digits}f}" + (f" ± {deviation:,.{digits}f}" if deviation and round(deviation, digits) else "")


def write_plots(definition: Definition, result: Result, path: Path) -> None:
    """Draw the definition's plots side by side in one PNG file. Those with no data are left out."""
    found = [
        (plot, {printable(name): row for name, row in _rows_of(plot, result).items() if _at(row, plot.y) is not None})
        for plot in definition.plots
    ]
    if not (drawn := [(plot, rows) for plot, rows in found if rows]):
        return
    across, down = min(len(drawn), _ACROSS), -(-len(drawn) // _ACROSS)
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):
        figure = Figure(figsize=(5.5 * across, 3.8 * down), layout="constrained")
        for number, (plot, rows) in enumerate(drawn, 1):
            axes = figure.add_subplot(down, across, number, title=printable(plot.title))
            first = _at(next(iter(rows.values())), plot.y)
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
    deviations = [_at(_at(row, "spread"), plot.y) or 0 for row in rows.values()]
    bars = axes.barh(list(rows), [_at(row, plot.y) for row in rows.values()], xerr=deviations)
    axes.bar_label(bars, fmt=format_number, padding=3)
    axes.margins(x=0.12)
    axes.invert_yaxis()


def _lines(axes: Axes, plot: Plot, rows: dict[str, Any]) -> None:
    for number, (name, row) in enumerate(rows.items()):
        values = _at(row, plot.y)
        points = values if isinstance(values, dict) else dict(enumerate(values, 1))
        x = _at(row, plot.x) if plot.x else [float(key) for key in points]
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


def filled_page(page: Path) -> str:
    """Return the page's text, with each marked block made from NAME.json in the folder of the page's name."""

    def block(match: re.Match[str]) -> str:
        tables = markdown(read_definition(find_definition(match[1])), _result(page, match[1]))
        return f"<!-- bench {match[1]} -->\n{tables}\n<!-- end -->"

    return _BLOCK.sub(block, page.read_text("utf-8"))


def update_page(page: Path) -> None:
    """Rewrite the page, and draw the plots that it shows."""
    page.write_text(text := filled_page(page), "utf-8")
    for name in _IMAGE.findall(text):
        write_plots(read_definition(find_definition(name)), _result(page, name), page.with_suffix("") / f"{name}.png")


def _result(page: Path, name: str) -> dict[str, object]:
    return json.loads((page.with_suffix("") / f"{name}.json").read_bytes())


if __name__ == "__main__":
    update_page(Path(sys.argv[1]))
