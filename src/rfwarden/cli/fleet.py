"""The `fleet` commands: those of the server first, then those of a sensor."""

from dataclasses import asdict
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rfwarden.cli.options import (
    Drones,
    Epsilon,
    Harmless,
    Home,
    Json,
    NewLedger,
    Validation,
    with_recording_options,
)
from rfwarden.cli.terminal import note, say, say_alerts, say_json, say_table
from rfwarden.core.errors import InputError
from rfwarden.core.labels import stated_kinds
from rfwarden.recordings import Overrides
from rfwarden.recordings.precedence import NO_OVERRIDES

if TYPE_CHECKING:
    from rfwarden.fleet.server.state import Fleet


app = typer.Typer(help="Train one model with sensors on other machines.", no_args_is_help=True)
_Folder = Annotated[Path, typer.Argument(metavar="FLEET_DIR", help="The fleet's keys, settings and state.")]
_Name = Annotated[str, typer.Argument(metavar="SENSOR", help="The sensor's name.")]


@app.command()
@with_recording_options
def init(
    folder: _Folder,
    address: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where sensors reach this server.")],
    validation: Validation = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE.toml", help="Settings, as for `train`.")] = None,
    overrides: Overrides = NO_OVERRIDES,
) -> None:
    """Make a fleet, on its server."""
    from rfwarden.fleet.server.state import create_fleet

    fleet = create_fleet(folder, address, validation, config, overrides)
    say(
        f"Made a fleet at {fleet.setup.pins.address}. Add sensors with `fleet invite`, and start it with `fleet serve`."
    )


@app.command()
def invite(
    folder: _Folder,
    name: _Name,
    receive_only: Annotated[
        bool, typer.Option("--receive-only", help="The sensor gets models, but does not train them.")
    ] = False,
    hours: Annotated[float, typer.Option(min=0, max=24 * 90, help="How long the token can be used.")] = 24,
) -> None:
    """Print a token with which one sensor can join."""
    from rfwarden.fleet.server import registry

    if not hours > 0:
        raise InputError("--hours", f"cannot be {hours:g}", "Give how long the token can be used")
    print(registry.invite(_open(folder), name, "receive" if receive_only else "contribute", hours * 3600))


@app.command()
def serve(
    folder: _Folder,
    listen: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="The local address, if it differs from the fleet's, as behind NAT."),
    ] = None,
) -> None:
    """Run the fleet's server, which leads the training and hands out models, until it is interrupted."""
    from rfwarden.fleet.processes import log_to_stderr
    from rfwarden.fleet.server import service

    _require_flower()
    log_to_stderr()
    raise typer.Exit(0 if service.serve(_open(folder), listen) else 2)


@app.command()
def approve(
    folder: _Folder,
    labels: Annotated[list[str] | None, typer.Argument(metavar="[LABEL]...", help="Labels that sensors offer.")] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Every label on offer, except look-alikes of another.")
    ] = False,
    sensor: Annotated[str | None, typer.Option(metavar="NAME", help="Only from this sensor.")] = None,
    drones: Drones = None,
    harmless: Harmless = None,
) -> None:
    """Let offered labels into the shared model, and say which are drones or harmless."""
    from rfwarden.fleet.server import approvals
    from rfwarden.fleet.server.service import status as status_of
    from rfwarden.model.model import ModelSpec

    stated = stated_kinds(drones, harmless)
    if (everything and labels) or not (everything or labels or stated):
        raise InputError("approve", "needs either labels or --all", "See the offers with `rfwarden fleet status`")
    fleet = _open(folder)
    pairs = approvals.approve(fleet, None if everything else labels or (), sensor, stated)
    for label in dict(pairs):
        say(f"Approved {label}, from {', '.join(name for each, name in pairs if each == label)}.")
    found = status_of(fleet)
    if not (pairs or stated or found.look_alikes):
        note("Nothing was waiting for approval.")
    say_alerts(ModelSpec.model_construct(labels=tuple(found.kinds)).with_kinds(found.kinds))
    for line in (*found.look_alikes, *found.awaiting_consent):
        note(line)


@app.command("allow-private")
def allow_private(
    folder: _Folder,
    epsilon: Annotated[float | None, typer.Option(metavar="E", help="The smallest privacy budget to accept.")] = None,
    never: Annotated[bool, typer.Option("--never", help="Keep all sensors with a privacy budget out.")] = False,
) -> None:
    """Let sensors with a privacy budget take part in training. The smaller their epsilon, the weaker the model."""
    from rfwarden.fleet.server import approvals
    from rfwarden.fleet.server.service import status as status_of

    if never == (epsilon is not None):
        raise InputError("allow-private", "needs either --epsilon or --never", "See `rfwarden fleet status`")
    fleet = _open(folder)
    approvals.allow_private(fleet, epsilon)
    say("No new run will be private." if never else f"Runs will take sensors with epsilon {epsilon:g} or more.")
    if names := [each.name for each in status_of(fleet).sensors if each.left_out]:
        say(f"Left out: {', '.join(names)}. They still get models.")


@app.command()
def accept(folder: _Folder) -> None:
    """Release the new model that is waiting for your decision."""
    from rfwarden.fleet.server import releases

    say(f"Released model version {releases.accept(_open(folder)).version}. Sensors will fetch it.")


@app.command()
def discard(folder: _Folder) -> None:
    """Discard the new model that is waiting for your decision, and keep the current one."""
    from rfwarden.fleet.server import releases

    say(f"Discarded the model of run {releases.discard(_open(folder)).run}.")


@app.command()
def withdraw(
    folder: _Folder,
    label: Annotated[str, typer.Argument(help="An approved label.")],
    sensor: Annotated[str | None, typer.Option(metavar="NAME", help="Only from this sensor.")] = None,
) -> None:
    """Withdraw a label's approval, so that later runs leave it out."""
    from rfwarden.fleet.server import approvals

    approvals.withdraw(_open(folder), label, sensor)
    say(f"Withdrew {label}.")


@app.command()
def status(folder: _Folder, as_json: Json = False) -> None:
    """Show the current model, which sensors are online, and what waits for your decision."""
    from rfwarden.fleet.server.service import status as status_of

    found = status_of(_open(folder))
    if as_json:
        say_json(asdict(found))
        return
    idle = "The server is not running. Start it with `fleet serve`."
    say(f"{found.address}: {(found.activity or 'Starting.') if found.serving else idle}")
    others = ", ".join(str(each) for each in found.versions if each != found.version)
    model = f"The current model is version {found.version}." if found.version else "No model has been released yet."
    say(model + f" Other versions: {others}." * bool(others) + f" Training rounds finished: {found.rounds_finished}.")
    rows = [
        (
            each.name,
            each.role,
            each.state + ", left out of training" * each.left_out,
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
        say_table(("sensor", "role", "state", "last seen", "epsilon spent", "labels", "awaiting approval"), rows)
    if found.refusals:
        say_table(
            ("refused sensor", "reason", "times", "last time"),
            [(r.sensor, r.reason, r.count, _when(r.last_at)) for r in found.refusals],
        )
    if used := [each.name for each in found.sensors if each.epsilon and each.labels and not each.ready]:
        say(f"These sensors need new recordings, and then `fleet offer`, before another run: {', '.join(used)}.")
    for line in (*found.look_alikes, *found.awaiting_consent):
        say(line)


@app.command()
def revoke(folder: _Folder, name: _Name) -> None:
    """Remove a sensor from the fleet at once. It can return only with a new invitation."""
    from rfwarden.fleet.server import registry

    registry.revoke(_open(folder), name)
    say(f"Revoked {name}.")


@app.command()
def reinstate(folder: _Folder, name: _Name) -> None:
    """End a sensor's quarantine."""
    from rfwarden.fleet.server import registry

    registry.reinstate(_open(folder), name)
    say(f"Reinstated {name}.")


@app.command()
def rollback(
    folder: _Folder,
    to: Annotated[int | None, typer.Option(metavar="VERSION", help="The default is the previous one.")] = None,
) -> None:
    """Return the fleet to an earlier model."""
    from rfwarden.fleet.server import releases

    say(f"Rolled back to model version {releases.rollback(_open(folder), to).version}. Sensors will fetch it.")


@app.command()
def audit(folder: _Folder, as_json: Annotated[bool, typer.Option("--json", help="Print each entry.")] = False) -> None:
    """Verify the fleet's signed log."""
    from rfwarden.fleet.server.state import verified_entries

    fleet = _open(folder)
    with fleet.database.transaction() as connection:
        entries = list(verified_entries(connection, fleet.key.public_key().public_bytes_raw()))
    for hashed, entry in entries if as_json else ():
        say_json({"sha256": hashed, **entry.model_dump()})
    (note if as_json else say)(f"The log is intact. Entries: {len(entries)}. Hash of the last: {entries[-1][0]}.")


@app.command()
@with_recording_options
def join(
    token: Annotated[str, typer.Argument(help="The token that `fleet invite` printed.")],
    data: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Recordings to train on: DIR/label/recording, or annotated SigMF."),
    ] = None,
    epsilon: Epsilon = None,
    no_privacy: Annotated[
        bool, typer.Option("--no-privacy", help="Send exact updates, which can reveal recordings.")
    ] = False,
    unit: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help="Protect each stretch this long as a unit. At epsilon 1, an emitter heard in 10 units has epsilon 14.",
        ),
    ] = None,
    new_ledger: NewLedger = False,
    home: Home = None,
    overrides: Overrides = NO_OVERRIDES,
) -> None:
    """Join this machine to a fleet, to help train its model or only to receive it."""
    _require_flower()
    from rfwarden.fleet.protocol import Token
    from rfwarden.fleet.sensor import membership
    from rfwarden.fleet.sensor.local_data import Terms
    from rfwarden.privacy.accountant import budget, group_note

    if data and no_privacy == (epsilon is not None):
        raise InputError("join", "needs either --epsilon or --no-privacy", "Choose how private your recordings stay")
    if epsilon is not None:
        budget(epsilon)
    if unit is not None and not (epsilon and 0 < unit < 1e6):
        raise InputError("--unit", "needs --epsilon, and a length in seconds", "Give both, or leave it out")
    if new_ledger and not (epsilon and data):
        raise InputError("--new-ledger", "needs --epsilon and --data", "Give them, or leave it out")
    terms = Terms(data=data.resolve(), epsilon=epsilon, unit_s=unit, overrides=overrides) if data else None
    joined, offer = membership.join(Token.parse(token), terms, home, new_ledger)
    offering = f", offering {', '.join(offer.labels)}" * bool(offer.labels)
    say(f"Joined {joined.pins.address} as {joined.sensor}{offering}. Next, start `fleet run`.")
    if offer.epsilon:
        note("Recordings that are added later are used only after `fleet offer`.")
        if unit:
            note(f"{group_note(offer.epsilon, unit)}.")


@app.command("offer")
def renew_offer(home: Home = None, new_ledger: NewLedger = False) -> None:
    """On a sensor with a privacy budget, offer its current recordings for the next training run."""
    _require_flower()
    from rfwarden.fleet.sensor import membership

    say(f"Offering {', '.join(membership.renew_offer(home, new_ledger).labels)}.")


@app.command()
def run(home: Home = None, new_ledger: NewLedger = False) -> None:
    """Take part in the fleet's training and fetch its models, until interrupted. To raise alerts, use `watch`."""
    _require_flower()
    from rfwarden.fleet.processes import log_to_stderr
    from rfwarden.fleet.sensor import membership

    log_to_stderr()
    raise typer.Exit(0 if membership.run(home, new_ledger) else 2)


def _open(folder: Path) -> "Fleet":
    from rfwarden.fleet.server.state import Fleet

    return Fleet(folder)


def _require_flower() -> None:
    if not (find_spec("flwr") and find_spec("psutil")):
        raise InputError("flwr", "is not installed, and a fleet needs it", "Install rfwarden's `fleet` extra")


def _when(time: float | None) -> str:
    return datetime.fromtimestamp(time).strftime("%Y-%m-%d %H:%M") if time else "never"
