"""`rfwarden demo`"""

from pathlib import Path
from typing import Annotated

import typer

from rfwarden.cli.scan import say_summary
from rfwarden.cli.terminal import progress_bars, say, say_table
from rfwarden.cli.train import say_trained


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the model, the scene and the report.")] = Path(
        "rfwarden-demo"
    ),
) -> None:
    """Five simulated sites train one model together. It then scans a busy scene with a stranger in it."""
    from rfwarden.learn.demo import FAULTY_SITE, SITES, STRANGER, demonstrate

    say("Five sites each hear a few links. They share signed updates, and no IQ. All of it is simulated.", "bold")
    say_table(("site", "hears"), [(site, ", ".join(links)) for site, links in SITES.items()])
    say()
    say(f"The sensor at the {FAULTY_SITE} will send one bad update.")
    with progress_bars() as progress:
        result = demonstrate(out, progress)
    say()
    say_trained(result.trained, result.model)
    say()
    say(f"The scene holds all of these links, and {STRANGER}, which no site has heard.", "bold")
    say_summary(str(result.scene), result.summary)
    say(f"Open the report: {result.report.resolve().as_uri()}", "bold")
