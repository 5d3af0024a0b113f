"""The `rfwarden` command."""

import os
import sys

# Our matrices are small, and OpenBLAS's idle threads would spin on the cores that the pipeline needs.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import typer

from rfwarden.cli import (
    bench,
    calibrate,
    demo,
    enroll,
    evaluate,
    fleet,
    history,
    info,
    model,
    rebuild,
    scan,
    simulate,
    train,
    watch,
)
from rfwarden.cli.terminal import complain, show_warnings
from rfwarden.core.errors import InputError

app = typer.Typer(
    help="Find transmissions in IQ recordings, name the known emitters and reject the unknown ones.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    info.info,
    scan.scan,
    watch.watch,
    history.history,
    train.train,
    evaluate.evaluate,
    enroll.enroll,
    calibrate.calibrate,
    simulate.simulate,
    demo.demo,
    bench.bench,
    rebuild.rebuild,
):
    app.command()(command)
app.add_typer(model.app, name="model")
app.add_typer(fleet.app, name="fleet")


def main() -> None:
    show_warnings()
    try:
        app(prog_name="rfwarden")
    except InputError as error:
        complain(error)
        sys.exit(2)
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        complain(InputError("torch", "is not installed, and training needs it", "Install rfwarden's `train` extra"))
        sys.exit(2)
