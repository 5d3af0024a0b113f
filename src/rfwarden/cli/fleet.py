"""`rfwarden fleet`"""

from dataclasses import asdict
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rfwarden.cli.options import Center, Channel, Epsilon, Format, Home, Json, Rate, SwapIq, Validation
from rfwarden.cli.terminal import note, say, say_json, say_table
from rfwarden.core.errors import InputError
from rfwarden.recordings import Overrides

if TYPE_CHECKING:
    from rfwarden.fleet.server.folder import Fleet

app = typer.Typer(help="Train one model with sensors on other machines.", no_args_is_help=True)
Folder = Annotated[Path, typer.Argument(metavar="FLEET_DIR", help="The fleet's keys, settings and state.")]
Name = Annotated[str, typer.Argument(metavar="SENSOR", help="The sensor's name.")]


@app.command()
def init(
    folder: Folder,
    address: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where sensors reach this server.")],
    validation: Validation = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE.toml", help="Settings, as for `train`.")] = None,
    sample_format: Format = None,
    rate: Rate = None,
    center: Center = None,
    channel: Channel = None,
    swap_iq: SwapIq = False,
) -> None:
    """Make a fleet, on its server."""
    from rfwarden.fleet.server.folder import create_fleet

    fleet = create_fleet(folder, address, validation, config, Overrides(sample_format, rate, center, channel, swap_iq))
    say(f"Made a fleet at {fleet.setup.pins.address}. Next come `fleet invite` and `fleet serve`.")


@app.command()
def invite(
    folder: Folder,
    name: Name,
    receive_only: Annotated[bool, typer.Option("--receive-only", help="It gets models, and sends no updates.")] = False,
    hours: Annotated[float, typer.Option(min=0, max=24 * 90, help="How long the token can be used.")] = 24,
) -> None:
    """Print a token with which one sensor can join."""
    from rfwarden.fleet.server import registry

    if not hours > 0:
        raise InputError("--hours", f"cannot be {hours:g}", "Give how long the token can be used")
    print(registry.invite(_open(folder), name, "receive" if receive_only else "contribute", hours * 3600))


@app.command()
def serve(
    folder: Folder,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="If not the fleet's address, as behind NAT.")
    ] = None,
) -> None:
    """Run the server until it is interrupted."""
    from rfwarden.fleet.server import serving

    _require_flower()
    raise typer.Exit(0 if serving.serve(_open(folder), listen) else 2)


@app.command()
def approve(
    folder: Folder,
    labels: Annotated[list[str] | None, typer.Argument(metavar="[LABEL]...", help="Labels that sensors offer.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every label that is on offer now.")] = False,
    sensor: Annotated[str | None, typer.Option(metavar="NAME", help="Only from this sensor.")] = None,
) -> None:
    """Let offered labels into the shared model."""
    from rfwarden.fleet.server import approvals

    if everything == bool(labels):
        raise InputError("approve", "needs either labels or --all", "See the offers with `rfwarden fleet status`")
    pairs = approvals.approve(_open(folder), labels or None, sensor)
    for label in dict(pairs):
        say(f"Approved {label}, from {', '.join(name for each, name in pairs if each == label)}.")
    if not pairs:
        note("Nothing was waiting for approval.")


@app.command()
def withdraw(
    folder: Folder,
    label: Annotated[str, typer.Argument(help="An approved label.")],
    sensor: Annotated[str | None, typer.Option(metavar="NAME", help="Only from this sensor.")] = None,
) -> None:
    """Take back an approval."""
    from rfwarden.fleet.server import approvals

    approvals.withdraw(_open(folder), label, sensor)
    say(f"Withdrew {label}.")


@app.command()
def status(folder: Folder, as_json: Json = False) -> None:
    """Show sensors, rounds, refusals and privacy spent."""
    from rfwarden.fleet.server.status import status as status_of

    found = status_of(_open(folder))
    if as_json:
        say_json(asdict(found))
        return
    say(f"{found.address}: {(found.activity or 'Starting.') if found.serving else 'not being served.'}")
    model = f"version {found.version} is out, of {len(found.versions)}" if found.version else "no model is out"
    say(f"{found.rounds_finished} rounds finished; {model}.")
    rows = [
        (
            each.name,
            each.role,
            each.standing,
            _when(each.seen_at),
            f"{each.epsilon_spent:.2f} of {each.epsilon:g}"
            if each.epsilon
            else "no privacy" * (each.role != "receive"),
            ", ".join(each.labels),
            ", ".join(each.awaiting_approval),
        )
        for each in found.sensors
    ]
    if rows:
        say_table(("sensor", "role", "standing", "last seen", "epsilon", "labels", "awaiting approval"), rows)
    if found.refusals:
        say_table(
            ("refused", "reason", "times", "last"),
            [(r.sensor, r.reason, r.count, _when(r.last_at)) for r in found.refusals],
        )


@app.command()
def revoke(folder: Folder, name: Name) -> None:
    """Shut a sensor out, at once and for good."""
    from rfwarden.fleet.server import registry

    registry.revoke(_open(folder), name)
    say(f"Revoked {name}.")


@app.command()
def reinstate(folder: Folder, name: Name) -> None:
    """End a sensor's quarantine."""
    from rfwarden.fleet.server import registry

    registry.reinstate(_open(folder), name)
    say(f"Reinstated {name}.")


@app.command()
def rollback(
    folder: Folder, to: Annotated[int | None, typer.Option(metavar="VERSION", help="If not the one before.")] = None
) -> None:
    """Put an earlier model out again."""
    from rfwarden.fleet.server import releases

    say(f"Version {releases.rollback(_open(folder), to).version} is out again.")


@app.command()
def audit(folder: Folder, as_json: Annotated[bool, typer.Option("--json", help="Print each entry.")] = False) -> None:
    """Verify the fleet's signed log."""
    from rfwarden.fleet.server.audit import verified_entries

    fleet = _open(folder)
    with fleet.database.transaction() as connection:
        entries = list(verified_entries(connection, fleet.key.public_key().public_bytes_raw()))
    for hashed, entry in entries if as_json else ():
        say_json({"sha256": hashed, **entry.model_dump()})
    (note if as_json else say)(f"The log is whole: {len(entries)} entries, ending in {entries[-1][0]}.")


@app.command()
def join(
    token: Annotated[str, typer.Argument(help="From `fleet invite`.")],
    data: Annotated[Path | None, typer.Option(metavar="DIR", help="DIR/label/recording, or annotated SigMF.")] = None,
    epsilon: Epsilon = None,
    no_privacy: Annotated[
        bool, typer.Option("--no-privacy", help="Send exact updates, which can reveal recordings.")
    ] = False,
    unit: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Protect each stretch this long as a unit.")
    ] = None,
    home: Home = None,
    sample_format: Format = None,
    rate: Rate = None,
    center: Center = None,
    channel: Channel = None,
    swap_iq: SwapIq = False,
) -> None:
    """Make this machine a sensor of a fleet."""
    _require_flower()
    from rfwarden.core.privacy import budget
    from rfwarden.fleet.protocol import Token
    from rfwarden.fleet.sensor import membership
    from rfwarden.fleet.sensor.stock import Terms

    if data and no_privacy == (epsilon is not None):
        raise InputError("join", "needs either --epsilon or --no-privacy", "Choose how private your recordings stay")
    if epsilon is not None:
        budget(epsilon)
    if unit is not None and not (epsilon and 0 < unit < 1e6):
        raise InputError("--unit", "needs --epsilon, and a length in seconds", "Give both, or leave it out")
    overrides = Overrides(sample_format, rate, center, channel, swap_iq)
    terms = Terms(data=data.resolve(), epsilon=epsilon, unit_s=unit, overrides=overrides) if data else None
    joined, offer = membership.join(Token.parse(token), terms, home)
    offering = f", offering {', '.join(offer.labels)}" * bool(offer.labels)
    say(f"Joined {joined.pins.address} as {joined.sensor}{offering}. Start it with `fleet run`.")


@app.command()
def run(home: Home = None) -> None:
    """Run this sensor until it is interrupted."""
    _require_flower()
    from rfwarden.fleet.sensor import running

    raise typer.Exit(0 if running.run(home) else 2)


def _open(folder: Path) -> "Fleet":
    from rfwarden.fleet.server.folder import Fleet

    return Fleet(folder)


def _require_flower() -> None:
    if not (find_spec("flwr") and find_spec("psutil")):
        raise InputError("flwr", "is not installed, and a fleet needs it", "Install rfwarden's `fleet` extra")


def _when(time: float | None) -> str:
    return datetime.fromtimestamp(time).strftime("%Y-%m-%d %H:%M") if time else "never"
