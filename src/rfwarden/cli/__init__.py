"""The `rfwarden` command. Each subcommand parses its options, calls one library function and prints.

| Module | Holds |
|---|---|
| `sensing` | `scan` |
| `watch` | `watch`, `test-sink`, `service`, `history` |
| `radios` | `radios`, `record` |
| `models` | `info`, `enroll`, `calibrate`, `model` |
| `training` | `group`, `train`, `evaluate`, `rebuild` |
| `simulation` | `simulate`, `demo`, `bench` |
| `fleet` | `fleet` |
| `options`, `terminal` | The options that commands share, and all printing |

A command imports its library inside its function, so that it does not slow the start of the others.
"""

import ctypes
import os
import platform
import sys
from typing import Annotated

# Our matrices are small, and OpenBLAS's idle threads would spin on the cores that the pipeline needs.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import typer

import rfwarden
from rfwarden.cli import fleet, models, radios, sensing, simulation, training, watch
from rfwarden.cli.terminal import complain, show_warnings
from rfwarden.core.errors import InputError, no_torch

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # from glibc's malloc.h
_MISSING = {
    "torch": no_torch(),
    "fcntl": InputError("this command", "needs Linux or macOS", "On Windows, run it in WSL 2"),
}

app = typer.Typer(
    help="Find the emitters in IQ recordings or on a live radio, name drones, and flag unknown emitters.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    models.info,
    sensing.scan,
    watch.watch,
    watch.test_sink,
    watch.console,
    watch.service,
    watch.history,
    radios.radios,
    radios.record,
    training.group,
    training.train,
    training.evaluate,
    models.enroll,
    models.calibrate,
    simulation.simulate,
    simulation.demo,
    simulation.bench,
    training.rebuild,
):
    app.command()(command)
app.add_typer(models.app, name="model")
app.add_typer(fleet.app, name="fleet")


def _say_version(wanted: bool) -> None:
    if wanted:
        print("rfwarden", rfwarden.__version__)
        raise typer.Exit


@app.callback()
def _common_options(
    _: Annotated[
        bool, typer.Option("--version", callback=_say_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def _keep_heap() -> None:
    """Make glibc keep freed memory. Paging in tens of megabytes for each stride takes a quarter of a quiet scan."""
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(_MMAP_THRESHOLD, 32 << 20)
        library.mallopt(_TRIM_THRESHOLD, 96 << 20)
        library.mallopt(_ARENA_MAX, 1)  # or each thread's arena would keep that much


def main() -> None:
    """Run the command line. Bad input gives one message and status 2."""
    show_warnings()
    _keep_heap()
    try:
        app(prog_name="rfwarden")
    except InputError as error:
        complain(error)
        sys.exit(2)
    except ModuleNotFoundError as error:
        if error.name not in _MISSING:
            raise
        complain(_MISSING[error.name])
        sys.exit(2)
