"""`rfwarden bench`"""

from pathlib import Path
from typing import Annotated

import typer

from rfwarden.bench.experiment import Scale
from rfwarden.bench.runner import EXPERIMENTS, run_experiment
from rfwarden.cli.terminal import progress_bars, say_json, say_table


def bench(
    name: Annotated[str | None, typer.Argument(help="The benchmark to run.")] = None,
    scale: Annotated[Scale, typer.Option(help="smoke only shows that it runs.")] = "default",
    data: Annotated[Path | None, typer.Option(metavar="DIR", help="Real recordings, where it uses them.")] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where NAME.json goes.")] = Path("rfwarden-bench"),
    list_all: Annotated[bool, typer.Option("--list", help="List the benchmarks.")] = False,
) -> None:
    """Measure the product, and print the figures as JSON."""
    if list_all or name is None:
        say_table(("name", "measures"), [(each, summary) for each, (_, summary) in EXPERIMENTS.items()])
        return
    with progress_bars() as progress:
        result = run_experiment(name, scale, data, out, progress)
    say_json(result)
