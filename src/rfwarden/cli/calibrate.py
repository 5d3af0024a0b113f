"""`rfwarden calibrate`"""

from pathlib import Path
from typing import Annotated

import typer

from rfwarden.cli.options import Center, Channel, Format, Home, ModelName, ModelOut, Rate, SwapIq
from rfwarden.cli.terminal import note, progress_bars, say
from rfwarden.core.units import format_hertz, format_hertz_range, format_number, format_seconds
from rfwarden.recordings import Overrides


def calibrate(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="The site's usual traffic, with no drone.")],
    out: ModelOut,
    model: ModelName = "drones",
    false_alerts: Annotated[float, typer.Option(metavar="N", help="How many an hour can be borne.")] = 0.1,
    home: Home = None,
    sample_format: Format = None,
    rate: Rate = None,
    center: Center = None,
    channel: Channel = None,
    swap_iq: SwapIq = False,
) -> None:
    """Learn a site's background, and set what it takes to raise an alert there."""
    from rfwarden.model.file import check_model_target, save_model
    from rfwarden.workflows import calibration
    from rfwarden.workflows.site import Site, open_site_model

    check_model_target(out)
    site, overrides = Site(home, out), Overrides(sample_format, rate, center, channel, swap_iq)
    with progress_bars() as progress:
        result = calibration.calibrate(open_site_model(model, home, note), files, overrides, false_alerts, progress)
    save_model(result.model, out)
    site.remember(result.model)
    found = result.model.manifest.calibration
    assert found
    say(f"Wrote {out}, from {found.background_s:.0f} s of background.")
    for each in found.residents:
        ends = format_hertz_range(each.channels_hz[0], each.channels_hz[-1], 5)
        say(f"Resident: {ends}, {format_hertz(each.bandwidth_hz, 2)} wide, {format_seconds(each.duration_s, 2)} long.")
    say(f"Any other unknown emitter raises an alert after about {found.unknown_evidence:.0f} bursts.")
    for label, needed in found.drone_evidence.items():
        say(f"Some bursts were taken for {label}. Unless it keeps a steady beat, it now needs about {needed:.0f}.")
    supported = format_number(result.supported_per_hour)
    say(f"That much background can show a rate down to {supported} false alerts an hour.")
    if false_alerts < result.supported_per_hour:
        hours = format_number(found.background_s / 3600 * result.supported_per_hour / false_alerts)
        say(f"The {false_alerts:g} an hour that you asked for is extrapolated. Showing it would take {hours} hours.")
