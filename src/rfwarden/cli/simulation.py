"""The commands that run on simulated signals: `simulate`, `demo` and `bench`."""

import re
from collections import Counter
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from rfwarden.bench.definition import Scale, bundled, find_definition, read_definition
from rfwarden.cli.options import hertz
from rfwarden.cli.sensing import say_summary
from rfwarden.cli.terminal import note, progress_bars, say, say_json, say_table
from rfwarden.cli.training import say_trained
from rfwarden.core.errors import InputError
from rfwarden.core.text import format_hertz, format_seconds

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"


def _option(name: str, metavar: str, text: str, default: str = "", **settings: Any) -> Any:
    """Return an option whose default is only in its help, so that `simulate` can tell whether it was given."""
    text = f"{text}  [default: {default}]" if default else text
    return typer.Option(name, metavar=metavar, help=text, show_default=False, **settings)


def simulate(
    out: Annotated[
        Path | None, typer.Argument(metavar="OUT", help="The recording's name, or a folder for --stand-in.")
    ] = None,
    emitters: Annotated[
        list[str] | None,
        _option("--emitter", "LABEL", "Add one device. May be repeated. See --list.", "a mix for the tuned band"),
    ] = None,
    broadcasts: Annotated[
        list[str] | None,
        _option("--broadcast", "NAME[,FIELD=VALUE...]", "A drone's identity broadcast; repeatable. See --list."),
    ] = None,
    strangers: Annotated[int | None, _option("--strangers", "N", "Add N emitters that no bundled model knows.")] = None,
    duration: Annotated[str | None, _option("--duration", "TIME", "Length, such as 2s or 50ms.", "250ms")] = None,
    rate: Annotated[float | None, _option("--rate", "HZ", "Sample rate.", "20M", parser=hertz)] = None,
    center: Annotated[float | None, _option("--center", "HZ", "Centre frequency.", "2437M", parser=hertz)] = None,
    snr: Annotated[str | None, _option("--snr", "DB|LOW:HIGH", "Each emitter's SNR, in its own band.", "10:30")] = None,
    channels: Annotated[
        list[str] | None, _option("--channel", "NAME", "Fading or interference. May be repeated. See --list.", "awgn")
    ] = None,
    receiver: Annotated[
        str | None, _option("--receiver", "ideal|real", "real adds a receiver's flaws.", "ideal")
    ] = None,
    sample_format: Annotated[
        str | None, _option("--format", "TYPE", "Sample type: cf32, ci16, ci8 or cu8.", "cf32")
    ] = None,
    seed: Annotated[int, _option("--seed", "N", "The same seed gives the same samples.", "0")] = 0,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace any recording named OUT.")] = False,
    stand_in: Annotated[
        str | None, _option("--stand-in", "SET", "Write noisy-drone, fdl or fdl-fading as OUT/label/recording.")
    ] = None,
    count: Annotated[
        int | None, _option("--count", "N", "Recordings per label, with --stand-in.", "one per SNR")
    ] = None,
    list_choices: Annotated[bool, typer.Option("--list", help="List the emitters, channels and sets.")] = False,
) -> None:
    """Write a simulated recording as SigMF, with every burst annotated."""
    from rfwarden.workflows.simulation import SceneChoices, simulate_recording
    from rfwarden.workflows.stand_ins import write_stand_in

    if list_choices:
        _say_choices()
        return
    if out is None:
        raise InputError("OUT", "is missing", "Name the recording, as in `rfwarden simulate scene`")
    snr_db = None if snr is None else _parse_decibels(snr)
    scene_options: dict[str, Any] = {
        "emitters": emitters or None,
        "broadcasts": broadcasts or None,
        "strangers": strangers,
        "duration_s": None if duration is None else _parse_seconds(duration),
        "sample_rate_hz": rate,
        "center_frequency_hz": center,
        "channels": channels or None,
        "receiver": receiver,
        "datatype": sample_format and sample_format.lower(),
    }
    given = {name: value for name, value in scene_options.items() if value is not None}
    if stand_in is not None:
        if given or overwrite:
            raise InputError("--stand-in", "fixes its own signals and format", "Use only --count, --snr and --seed")
        with progress_bars() as progress:
            total = write_stand_in(stand_in, out, count, snr_db, seed, progress)
        say(f"Wrote {total} recordings in {out}")
        return
    if count is not None:
        raise InputError("--count", "applies only to a stand-in set", "Add --stand-in, or use --duration")
    choices = SceneChoices(**given, snr_db=snr_db or SceneChoices.snr_db, seed=seed)
    path, scene = simulate_recording(choices, out, overwrite)
    band = f"{format_hertz(scene.sample_rate_hz)} around {format_hertz(scene.center_frequency_hz)}"
    say(f"Wrote {path}: {format_seconds(scene.duration_s)} of {band}", "bold")
    say_table(("emitter", "bursts"), Counter(burst.label for burst in scene.truth()).most_common())


def _parse_seconds(text: str) -> float:
    if not (match := re.fullmatch(rf"({_NUMBER}) *(s|ms|us|)", text.strip().lower())):
        raise InputError("--duration", f"{text!r} is not a duration", "Write it like 2, 2s, 50ms or 800us")
    return float(match[1]) / {"ms": 1e3, "us": 1e6}.get(match[2], 1)


def _parse_decibels(text: str) -> tuple[float, float]:
    if not (match := re.fullmatch(rf"({_NUMBER})(?::({_NUMBER}))? *(?:db)?", text.strip().lower())):
        raise InputError("--snr", f"{text!r} is not a level or a range", "Write it like 15 or -5:20")
    return float(match[1]), float(match[2] or match[1])


def _say_choices() -> None:
    from rfwarden.simulate import BROADCASTS, LINKS, MODULATIONS, STRANGERS, Flight
    from rfwarden.workflows.simulation import CHANNELS
    from rfwarden.workflows.stand_ins import STAND_INS

    rows = [(label, "drone link" if kind.is_drone else "link", kind.description) for label, kind in LINKS.items()]
    rows += [(label, "modulation", "") for label in MODULATIONS]
    rows += [(label, "stranger", kind.description) for label, kind in STRANGERS.items()]
    say_table(("--emitter", "kind", "what it is"), rows)
    say()
    say_table(("--broadcast", "what it is"), [(name, kind.description) for name, kind in BROADCASTS.items()])
    say(f"Its fields: {', '.join(field.name for field in fields(Flight))}")
    say()
    say(f"--channel: {', '.join(CHANNELS)}")
    say(f"--stand-in: {', '.join(STAND_INS)}")


def demo(
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder for the model, the scene and the report.")
    ] = Path("rfwarden-demo"),
) -> None:
    """Train one model across five simulated sites, then scan a busy scene that holds an unknown emitter."""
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


def bench(
    name: Annotated[str | None, typer.Argument(help="A benchmark, or a .toml file that defines one.")] = None,
    scale: Annotated[
        Scale, typer.Option(help="smoke only shows that it runs. paper uses the papers' own sizes, and takes weeks.")
    ] = "default",
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Real recordings, if the benchmark uses any.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the JSON, tables and plots.")] = Path(
        "rfwarden-bench"
    ),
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
