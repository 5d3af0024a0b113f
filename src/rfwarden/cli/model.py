"""`rfwarden model`"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rfwarden.cli.options import Home, chosen_kind, say_alerts
from rfwarden.cli.terminal import note, say
from rfwarden.core.errors import InputError
from rfwarden.core.labels import clean_label

if TYPE_CHECKING:
    from rfwarden.workflows.site import Draft

app = typer.Typer(help="Remove, rename or mark a model's labels.", no_args_is_help=True)

_Model = Annotated[str, typer.Argument(metavar="MODEL", help="A model file, or a bundled model's name.")]
_Labels = Annotated[list[str], typer.Argument(metavar="LABEL...")]
_Out = Annotated[Path | None, typer.Option("--out", metavar="MODEL", help="Write a copy, and leave MODEL as it is.")]


@app.command()
def remove(model: _Model, labels: _Labels, out: _Out = None, home: Home = None) -> None:
    """Remove labels, so that the model no longer knows their emitters."""
    with _editing(model, out, home) as draft:
        for label in (cleaned := _cleaned(labels)):
            draft.remove(label)
    for label in set(cleaned) & set(draft.model.manifest.labels):
        note(f"This site's variants of {label} are gone. The label stays, as it belongs to {model} itself.")


@app.command()
def rename(
    model: _Model,
    label: Annotated[str, typer.Argument(metavar="LABEL")],
    new: Annotated[str, typer.Argument(metavar="NEW")],
    out: _Out = None,
    home: Home = None,
) -> None:
    """Give a label another name. It keeps its kind."""
    with _editing(model, out, home) as draft:
        draft.rename(clean_label(label, "LABEL"), new)


@app.command()
def mark(
    model: _Model,
    labels: _Labels,
    drone: Annotated[bool, typer.Option("--drone", help="They are drone links.")] = False,
    harmless: Annotated[bool, typer.Option("--harmless", help="They raise no alert.")] = False,
    unstated: Annotated[bool, typer.Option("--unstated", help="They alert under their names.")] = False,
    out: _Out = None,
    home: Home = None,
) -> None:
    """Say whether labels are drones or harmless."""
    kind = chosen_kind(drone, harmless, unstated)
    if kind is None:
        raise InputError("model mark", "needs a kind", "Add --drone, --harmless or --unstated")
    with _editing(model, out, home) as draft:
        draft.mark(dict.fromkeys(_cleaned(labels), kind))


def _cleaned(labels: list[str]) -> list[str]:
    return list(dict.fromkeys(clean_label(label, "LABEL") for label in labels))


@contextmanager
def _editing(model: str, out: Path | None, home: Path | None) -> Iterator["Draft"]:
    from rfwarden.workflows.site import Site

    site = Site(str(out or model), home, note)
    with site.editing(model) as draft:
        yield draft
    say(f"Wrote {site.path}.")
    say_alerts(draft.model.manifest)
