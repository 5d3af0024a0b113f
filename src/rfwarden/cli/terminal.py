"""Printing. Names and labels come from users' files, and must reach the terminal as plain text."""

import io
import json
import logging
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import rich.progress
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rfwarden.core.errors import InputError
from rfwarden.core.progress import Progress
from rfwarden.core.text import printable

_WIDE = 200  # columns, where the output is a file or a pipe


def plain(value: object) -> Text:
    """Without markup, and with control characters spelled out."""
    return Text(printable(value))


def _console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, highlight=False)
    if isinstance(console.file, io.TextIOWrapper):  # a label may have letters that the output's encoding lacks
        console.file.reconfigure(errors="backslashreplace")
    if not console.is_terminal:
        console.width = _WIDE
    return console


def say(line: object = "", style: str = "") -> None:
    """A result, on standard output."""
    _console().print(plain(line), style=style, soft_wrap=True)


def note(line: object) -> None:
    """A message, on standard error."""
    _console(stderr=True).print(plain(line), soft_wrap=True)


def complain(error: InputError) -> None:
    note(f"error: {error}")


class _Notes(logging.Handler):
    """Prints each message once, as a command may open a recording several times."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (line := f"{record.levelname.lower()}: {record.getMessage()}") not in self._said:
            self._said.add(line)
            note(line)


def show_warnings() -> None:
    """Print what is logged about recordings, on standard error."""
    logging.getLogger("rfwarden.recordings").handlers = [_Notes()]


def discard_output() -> None:
    """Once standard output has failed. Python flushes it once more at exit, and would complain then."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def say_json(value: object) -> None:
    print(json.dumps(value, allow_nan=False))


def say_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(plain(heading), overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    _console().print(table)


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """A bar for each stage on a terminal, and a line for each in a log."""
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
                tasks[stage] = bars.add_task(plain(stage).plain)
                if not console.is_terminal:
                    note(f"{stage}...")
            bars.update(tasks[stage], completed=done, total=total, visible=done < total)

        yield report
