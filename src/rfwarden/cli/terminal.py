"""Everything that the commands print. Names and labels come from users' files, and must stay plain text."""

import io
import json
import logging
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import rich.progress
from rich import box
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style
from rich.table import Table
from rich.text import Text

from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind, look_alikes, quoted_labels
from rfwarden.core.progress import Progress
from rfwarden.core.text import printable

if TYPE_CHECKING:
    from rfwarden.model.model import ModelSpec

_WIDE = 200  # columns, where the output is a file or a pipe
_FILES_NAMED = 5
_JSON = json.JSONEncoder(allow_nan=False, check_circular=False)
_ALERTS = {
    Kind.DRONE: "Will alert as drones",
    Kind.UNSTATED: "Will alert under their names, as nobody has called them harmless",
    Kind.HARMLESS: "Harmless, and so silent",
}


def _console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, highlight=False)
    if isinstance(console.file, io.TextIOWrapper):  # a label may have letters that the output's encoding lacks
        console.file.reconfigure(errors="backslashreplace")
    if not console.is_terminal:
        console.width = _WIDE
    return console


def say(line: object = "", style: str = "") -> None:
    """Print a result on standard output."""
    _console().print(Segments([Segment(printable(line), Style.parse(style or "none")), Segment.line()]), crop=False)


def note(line: object) -> None:
    """Print a message on standard error."""
    _console(stderr=True).print(Text(printable(line)), soft_wrap=True)


def complain(error: InputError) -> None:
    note(f"error: {error}")


class _WarningPrinter(logging.Handler):
    """Prints each warning once, as a command may open a recording several times.

    While `holding`, warnings of a level fault wait for `flush`, which prints one line for all files with that fault.
    """

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.holding = False
        self.seen: set[str] = set()
        self._held: defaultdict[Any, dict[str, str]] = defaultdict(dict)  # by fault, then by path

    def emit(self, record: logging.LogRecord) -> None:
        line = f"{record.levelname.lower()}: {record.getMessage()}"
        if line in self.seen:
            return
        self.seen.add(line)
        if self.holding and hasattr(record, "fault"):
            self._held[record.fault][str(vars(record)["path"])] = line
        else:
            note(line)

    def flush(self) -> None:
        for fault, lines in self._held.items():
            if len(lines) == 1:
                note(*lines.values())
            else:
                paths = ", ".join(list(lines)[:_FILES_NAMED]) + " and more" * (len(lines) > _FILES_NAMED)
                note(f"warning: {fault} in {len(lines)} recordings ({paths}): {fault.advice}")
        self._held.clear()


_warnings = _WarningPrinter()


def show_warnings() -> None:
    """Print what is logged about recordings and sources, on standard error."""
    _warnings.seen.clear()
    for name in ("rfwarden.recordings", "rfwarden.live.sources"):
        logging.getLogger(name).addHandler(_warnings)


def discard_output() -> None:
    """Drop all further standard output after a write has failed, or Python's flush at exit would fail too."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def say_json(value: object) -> None:
    sys.stdout.write(f"{_JSON.encode(value)}\n")


def say_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table. Rich's own layout takes milliseconds, so it is used only to fold one that is too wide."""
    console = _console()
    cells = [[*map(printable, row), *[""] * (len(headings) - len(row))] for row in (headings, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    head, *lines = (f" {'  '.join(map(set_cell_size, row, widths))} " for row in cells)
    if cell_len(head) <= console.width:
        rule = box.SIMPLE_HEAD.substitute(console.options).head_row_horizontal * cell_len(head)
        console.print(Segments([Segment(head, Style(bold=True)), Segment("\n".join(("", rule, *lines, "")))]))
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
    for heading in cells[0]:
        table.add_column(Text(heading), overflow="fold")
    for row in cells[1:]:
        table.add_row(*map(Text, row))
    console.print(table)


def say_alerts(spec: "ModelSpec") -> None:
    """Print which labels will alert, with a line for each kind, and warn of labels that look like one."""
    for kind, words in _ALERTS.items():
        if labels := spec.labels_of(kind):
            say(f"{words}: {', '.join(labels)}")
    for group in look_alikes(spec.labels):
        note(f"warning: {quoted_labels(group)} are separate labels. If they are one emitter, keep one spelling.")


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Yield a callback that shows each stage as a bar on a terminal, and as a line in a log.

    Level warnings are printed when their stage ends, in one line for each fault.
    """
    console = _console(stderr=True)
    columns = (
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeRemainingColumn(),
    )
    tasks: dict[str, rich.progress.TaskID] = {}
    with rich.progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bars:

        def report(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(printable(stage))
                if not console.is_terminal:
                    note(f"{stage}...")
            bars.update(tasks[stage], completed=done, total=total, visible=done < total)
            if done == total:
                _warnings.flush()

        _warnings.holding = True
        try:
            yield report
        finally:
            _warnings.holding = False
            _warnings.flush()
