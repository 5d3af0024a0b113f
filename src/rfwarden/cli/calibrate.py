"""`rfwarden calibrate`"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from rfwarden.cli.info import describe_resident
from rfwarden.cli.options import BaseModelName, Center, Channel, Format, Home, ModelOut, Rate, SwapIq
from rfwarden.cli.terminal import note, progress_bars, say
from rfwarden.core.units import format_number
from rfwarden.recordings import Overrides


def calibrate(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="The site's usual traffic, with no drone.")],
    out: ModelOut,
    model: BaseModelName = None,
    false_alerts: Annotated[float, typer.Option(metavar="N", help="How many an hour can be borne.")] = 0.1,
    fresh: Annotated[bool, typer.Option("--fresh", help="Forget the earlier calibration, of every band.")] = False,
    home: Home = None,
    sample_format: Format = None,
    rate: Rate = None,
    center: Center = None,
    channel: Channel = None,
    swap_iq: SwapIq = False,
) -> None:
    """Learn a site's background, and set what it takes to raise an alert there."""
    from rfwarden.workflows import calibration
    from rfwarden.workflows.site import Site

    site, overrides = Site(str(out), home, note), Overrides(sample_format, rate, center, channel, swap_iq)
    site.check_writable(model)
    with progress_bars() as progress:
        result = calibration.calibrate(site.source(model).open(), files, overrides, false_alerts, progress)
    # The scan takes minutes, in which others may have changed the model.
    with site.editing(model) as draft:
        before = draft.model.manifest
        merged = result.found.after(None if fresh else before.calibration)
        draft.calibrate(merged)

    seconds = result.found.background_s
    say(f"Wrote {site.path}, from {seconds:.0f} s of background.")
    if before.epsilon is not None:
        note("A calibration holds exact facts about the site, so the model is no longer private.")
    for each in merged.residents:
        say(describe_resident(each, "Resident" if each in result.found.residents else "Resident, as before"))
    for each in before.calibration.residents if before.calibration else ():
        if each not in merged.residents:
            say(describe_resident(each, "Replaced or dropped"))
    say(f"Any other unknown emitter raises an alert after about {merged.unknown_evidence:.0f} bursts.")
    for label, needed in merged.drone_evidence.items():
        say(f"Some bursts were taken for {label}. Unless it keeps a steady beat, it now needs about {needed:.0f}.")
    for label in result.alerting:
        command = shlex.join(["rfwarden", "model", "mark", str(out), label, "--harmless"])
        say(f"{label} is in the background, and will alert. If it belongs there: {command}")
    supported = format_number(result.supported_per_hour)
    say(f"That much background can show a rate down to {supported} false alerts an hour.")
    if false_alerts < result.supported_per_hour:
        hours = format_number(seconds / 3600 * result.supported_per_hour / false_alerts)
        say(f"The {false_alerts:g} an hour that you asked for is extrapolated. Showing it would take {hours} hours.")
