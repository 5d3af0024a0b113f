"""`rfwarden bench`"""

from pathlib import Path
from typing import Annotated

import typer

from rfwarden.bench.definition import Scale, bundled, find_definition, read_definition
from rfwarden.cli.terminal import note, progress_bars, say, say_json, say_table


def bench(
    name: Annotated[str | None, typer.Argument(help="A benchmark, or a .toml file that defines one.")] = None,
    scale: Annotated[
        Scale, typer.Option(help="smoke only shows that it runs. paper uses the papers' own sizes, and takes weeks.")
    ] = "default",
    data: Annotated[Path | None, typer.Option(metavar="DIR", help="Real recordings, where it uses them.")] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the JSON, tables and plots.")] = Path("rfwarden-bench"),
    list_all: Annotated[bool, typer.Option("--list", help="List the benchmarks.")] = False,
    show: Annotated[bool, typer.Option("--show", help="Print its definition, to copy and change.")] = False,
) -> None:
    """Measure the product, and print the figures as JSON. The same command resumes an interrupted run."""
    if list_all or name is None:
        definitions = {each: read_definition(path) for each, path in bundled().items()}
        say_table(("name", "--data", "measures"), [(key, each.data, each.summary) for key, each in definitions.items()])
    elif show:
        read_definition(path := find_definition(name))
        for line in path.read_text("utf-8-sig").splitlines():
            say(line)
    else:
        from rfwarden.bench.runner import run_experiment  # matplotlib would slow every command

        with progress_bars() as progress:
            result = run_experiment(name, scale, data, out, progress)
        say_json(result)
        note(f"The tables and plots are in {out}")
