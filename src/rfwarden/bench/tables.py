"""An experiment's figures as Markdown."""

import html
import re
from collections.abc import Sequence
from typing import Any

from rfwarden.bench.definition import Definition, Table
from rfwarden.bench.experiment import Result
from rfwarden.bench.figures import at, leads_somewhere, rows_of
from rfwarden.core.text import printable

_SYNTAX = re.compile(r"[\\`*\[\]|]")


def markdown(definition: Definition, result: Result) -> str:
    """A line with the command, the data, the seeds and the hardware, and then each table."""
    command = f"rfwarden bench {_text(result['experiment'])}" + " --data DIR" * (result["data"] == "real")
    command += f" --scale {result['scale']}" * (result["scale"] != "default")
    most = max((run.get("seeds", 1) for run in result.get("runs", {}).values()), default=1)
    seeds = f"{most} seeds where a deviation is shown, else one" if most > 1 else "one seed"
    tables = (_table(table, rows) for table in definition.tables if (rows := rows_of(table, result)))
    return "\n\n".join((f"`{command}`: {result['data']} data; {seeds}; {result['hardware']}.", *tables))


def _table(table: Table, rows: dict[str, Any]) -> str:
    headings = [table.heading, *table.columns, *["The paper"] * bool(table.paper)]
    lines = [_line(headings), "|" + "---|" * len(headings)]
    for name, row in rows.items():
        cells = [_cell(at(row, path), at(at(row, "spread"), path)) for path in table.columns.values()]
        cells[:1] = [at(row, "skipped") or "".join(cells[:1])]
        lines.append(_line([name, *cells, *[table.paper.get(name, "")] * bool(table.paper)]))
    measured = [row for row in rows.values() if not at(row, "skipped")]
    for path in table.columns.values():
        if measured and not any(leads_somewhere(row, path) for row in measured):
            lines += ["", f"No row has a figure at {_text(path)}. The JSON shows the paths that there are."]
    return "\n".join(([f"{_text(table.title)}:", ""] if table.title else []) + lines)


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(_text, cells))} |"


def _text(text: str) -> str:
    return _SYNTAX.sub(r"\\\g<0>", html.escape(printable(text), quote=False))


def _cell(value: Any, deviation: Any = None) -> str:
    if isinstance(value, list):
        return ", ".join(map(_cell, value)) or "none"
    if not isinstance(value, int | float):
        return "" if value is None else str(value)
    digits = 0 if isinstance(value, int) or abs(value) >= 100 else 1 if abs(value) >= 10 else 2 if abs(value) > 1 else 3
    return f"{value:,.{digits}f}" + (f" ± {deviation:,.{digits}f}" if deviation and round(deviation, digits) else "")
