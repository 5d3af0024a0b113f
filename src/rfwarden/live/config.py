"""A sensor's configuration: `sensor.toml`, the flags that win over it, and the `Watch` that they describe."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
)

from rfwarden.core.errors import InputError, parse_settings
from rfwarden.core.text import parse_hertz, read_toml
from rfwarden.live.bands import Band, parse_band
from rfwarden.live.policy import Policy
from rfwarden.live.sinks import relocate_sink
from rfwarden.live.sources import SOURCE_KINDS, check_exists, is_live, open_source
from rfwarden.live.watching import Watch, Watched, WatchOptions
from rfwarden.model.file import BUNDLED
from rfwarden.recordings import Overrides
from rfwarden.recordings.precedence import NO_OVERRIDES

_SIMULATED_SWEEP_HZ = 20e6  # a HackRF's rate; at the simulator's usual one a sweep would take too long


@dataclass(frozen=True)
class SourceConfig:
    """One source, and what it is to watch."""

    device: str
    """What `open_source` takes."""
    bands: tuple[Band, ...] = ()
    gain: str | None = None
    overrides: Overrides = NO_OVERRIDES
    origin: str | None = None
    """Where in a file it is described, for messages."""

    def with_flags(self, bands: Sequence[Band], gain: str | None, overrides: Overrides) -> "SourceConfig":
        """Return it with what the flags state. Bands take the place of a centre, and a centre that of bands."""
        if bands and overrides.center_frequency_hz is not None:
            raise InputError("--center", "cannot go with --band", "Give bands to sweep, or one centre to stay on")
        stated = {key: value for key, value in vars(overrides).items() if value is not getattr(NO_OVERRIDES, key)}
        stated |= {"center_frequency_hz": None} if bands else {}
        return replace(
            self,
            bands=tuple(bands) if "center_frequency_hz" in stated else self.bands,
            gain=self.gain if gain is None else gain,
            overrides=replace(self.overrides, **stated),
        )

    def open(self) -> Watched:
        overrides = self.overrides
        if self.bands and _is_simulated(self.device) and overrides.sample_rate_hz is None:
            overrides = replace(overrides, sample_rate_hz=_SIMULATED_SWEEP_HZ)
        try:
            return Watched(open_source(self.device, overrides, self.gain), self.bands)
        except InputError as error:
            if self.origin is None:
                raise
            raise _located(error, self.origin) from error


@dataclass(frozen=True)
class SensorConfig:
    """All that `rfwarden watch` needs to know."""

    sources: tuple[SourceConfig, ...] = ()
    options: WatchOptions = field(default=WatchOptions())
    console: bool = False
    console_address: str = "127.0.0.1:8765"

    def with_sources(
        self, devices: Sequence[str], bands: Sequence[Band], gain: str | None, overrides: Overrides
    ) -> "SensorConfig":
        """Return it with these devices, if any are given, and with the flags applied to each source.

        A device that the configuration already has keeps its settings.
        """
        known = {each.device: each for each in self.sources}
        sources = [known.get(device, SourceConfig(device)) for device in devices] or list(self.sources)
        return replace(self, sources=tuple(each.with_flags(bands, gain, overrides) for each in sources))

    def open(self) -> Watch:
        """Open the sources, and return the sensor. If it has a console, the caller serves that."""
        devices = [each.device for each in self.sources]
        if not devices:
            raise InputError("watch", "has no source", f"Give {SOURCE_KINDS}, or a --config file with a [[source]]")
        for device in devices:
            if devices.count(device) > 1 and not _is_simulated(device):
                remedy = "Give each source once, with all its bands. Tell radios of one kind apart by serial="
                raise InputError(device, "is given twice", remedy)
        with ExitStack() as on_failure:
            watched = []
            for each in self.sources:
                watched.append(each.open())
                on_failure.callback(watched[-1].source.close)
            on_failure.pop_all()
        return Watch(watched, replace(self.options, waterfall=self.console))


def parse_position(value: object) -> tuple[float, float]:
    """Read a latitude and a longitude in degrees, from a list or from text.

    >>> parse_position("51.47, -0.45")
    (51.47, -0.45)
    """
    numbers = value if isinstance(value, list) else str(value).split(",")
    with suppress(ValueError):
        latitude, longitude = (float(str(each)) for each in numbers)
        if abs(latitude) <= 90 and abs(longitude) <= 180:
            return latitude, longitude
    raise ValueError(f"{value!r} is not a latitude and a longitude")


def _as_list(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _as_text(value: object) -> object:
    return str(value) if type(value) in (int, float) else value


# Without the pattern, a path with a NUL would fail only when it is opened.
_Text = Annotated[StrictStr, Field(pattern=r"^[^\x00-\x1f]+$")]
_Hertz = Annotated[float | None, PlainValidator(lambda value: parse_hertz(str(value)))]
_PATH = "a path, in 'single quotes' if it has backslashes"


class _SourceTable(BaseModel):
    model_config = ConfigDict(extra="forbid")

    device: _Text = Field(description=SOURCE_KINDS)
    bands: Annotated[list[Annotated[StrictStr, BeforeValidator(_as_text)]], BeforeValidator(_as_list)] = Field(
        default=[], description='a list such as ["2.4G", "5.8G", "1200M-1300M"]'
    )
    center: _Hertz = Field(default=None, description='a frequency such as "433.92M"')
    rate: _Hertz = Field(default=None, description='a sample rate such as "20M" or "2.4M"')
    gain: Annotated[_Text | None, BeforeValidator(_as_text)] = Field(
        default=None, description='decibels, such as 30, or stages, such as "LNA=32,VGA=20"'
    )
    format: _Text | None = Field(default=None, description='a sample type such as "cu8", "ci16" or "cf32"')
    channel: StrictInt | None = Field(default=None, ge=0, description="a channel's number, from 0")
    swap_iq: StrictBool = Field(default=False, description="true or false")

    def config(self, origin: str, folder: Path) -> SourceConfig:
        if self.bands and self.center is not None:
            raise InputError(origin, "has both bands and center", "Give bands to sweep, or one center to stay on")
        device = self.device.strip()
        device = device if is_live(device) else str(_path(folder, device))
        try:
            check_exists(device)
            overrides = Overrides(self.format, self.rate, self.center, self.channel, self.swap_iq)
            bands = tuple(parse_band(band, "bands") for each in self.bands for band in each.split(", "))
        except InputError as error:
            raise _located(error, origin) from error
        return SourceConfig(device, bands, self.gain, overrides, origin)


class _SensorFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: _Text | None = Field(default=None, description='a name in quotes, such as "roof"')
    model: _Text = Field(default=WatchOptions.model, description=f"{', '.join(BUNDLED)} or {_PATH}")
    position: Annotated[tuple[float, float] | None, PlainValidator(parse_position)] = Field(
        default=None, description="degrees north and east, such as [51.47, -0.45]"
    )
    sinks: Annotated[list[_Text], BeforeValidator(_as_list)] = Field(
        default=[], repr=False, description='a list of paths and URLs, such as ["alerts.jsonl", "env:PHONE_URL"]'
    )
    console: StrictBool = Field(default=False, description="true or false. Its address goes into console_address")
    console_address: _Text = Field(default=SensorConfig.console_address, description='"HOST:PORT"')
    clip_quota_mb: StrictFloat = Field(
        default=WatchOptions.clip_quota_mb, ge=0, le=1e9, description="a number of megabytes"
    )
    keep_iq_s: StrictFloat = Field(
        default=WatchOptions.keep_iq_s, ge=0, le=3600, description="seconds on each side of an alert, such as 2"
    )
    home: _Text | None = Field(default=None, description=_PATH)
    policy: Policy | None = Field(default=None, description="a [policy] table, or the path of a policy's file")
    source: Annotated[list[_SourceTable], BeforeValidator(_as_list)] = Field(
        default=[], description="a table for each source, headed [[source]], with a device"
    )


def read_config(path: Path) -> SensorConfig:
    """Read a `sensor.toml`. Its relative paths start from its own folder. No source or sink is opened."""
    table: dict[str, Any] = read_toml(path)
    folder = path.absolute().parent
    policy_path = _path(folder, table.pop("policy")) if isinstance(table.get("policy"), str) else None
    file = parse_settings(_SensorFile, table, path)
    options = WatchOptions(
        model=file.model if file.model in BUNDLED else str(_path(folder, file.model)),
        policy=policy_path or file.policy,
        sinks=tuple(relocate_sink(url.strip(), lambda name: _path(folder, name)) for url in file.sinks),
        position=file.position,
        name=file.name,
        clip_quota_mb=file.clip_quota_mb,
        keep_iq_s=file.keep_iq_s,
        home=_path(folder, file.home) if file.home else None,
    )
    sources = tuple(each.config(f"{path}, source {number}", folder) for number, each in enumerate(file.source, 1))
    return SensorConfig(sources, options, file.console, file.console_address)


def _path(folder: Path, name: str) -> Path:
    return folder / os.path.expanduser(name)  # noqa: PTH111 (Path.expanduser raises for an unknown user)


def _is_simulated(device: str) -> bool:
    return device.partition(":")[0] == "simulate"


def _located(error: InputError, origin: str) -> InputError:
    """Return the error with its place in the file, where a key has the name of its flag."""
    return InputError(f"{origin}, {str(error.subject).removeprefix('--')}", error.cause, error.remedy)
