"""What a model knows of a label beside its waveform: where, when and on which channels its emitters send.

`scan.evidence` tests a track against each mode. Whatever a mode leaves empty is not tested.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

MOST_RANGES = 64
_BAND_MARGIN = 0.003  # of the frequency, for a receiver's tuning error and a cut burst's centre
SUB_GHZ_HZ = 1e9
"""The top of the sub-GHz bands, whose transceivers and links are of other kinds than those above."""


def _ordered(ends: tuple[float, float]) -> tuple[float, float]:
    if not 0 < ends[0] <= ends[1]:
        raise ValueError("must be a positive low and high value")
    return ends


Range = Annotated[tuple[float, float], AfterValidator(_ordered)]
Ranges = Annotated[tuple[Range, ...], Field(max_length=MOST_RANGES)]
Confusers = Literal["none", "few", "many"]
_CONFUSERS: tuple[Confusers, ...] = get_args(Confusers)


class Mode(BaseModel):
    """One way in which a link sends."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, validate_by_name=True, serialize_by_alias=True
    )

    name: str = ""
    bands_hz: Ranges = ()
    bandwidth_hz: Range | None = None
    duration_s: Range | None = None
    periods_s: Ranges = ()
    """A device's packet period lies in one of these."""
    packets: int = Field(default=1, ge=1)
    """How many packets a period holds, with the replies."""
    interval_s: float | None = Field(default=None, gt=0)
    """The longest usual time from one packet to the next, on any channel."""
    channels: int = Field(default=1, ge=1)
    """How many channels a device hops over. One if it is not known to hop."""
    hop_span_hz: float = Field(default=0, ge=0)
    """The width over which those channels lie."""
    dwell_s: float = Field(default=0, ge=0)
    """The longest usual time from one hop to the next."""
    spacings_hz: Ranges = ()
    """The spacing of a device's channel grid lies in one of these."""
    confusers: Confusers = Field(default="none", alias="twins")
    """How many other emitters have its waveform: few for a stock 2.4 GHz transceiver's, many for a sub-GHz one's."""

    @property
    def hop_interval_s(self) -> float:
        """The longest usual time from one packet or hop to the next, on any channel."""
        return max(self.dwell_s, self.interval_s or 0, *(high for _, high in self.periods_s))

    def covers(self, frequency_hz: float) -> bool:
        return _covers(self.bands_hz, frequency_hz)


class Profile(BaseModel):
    """A label's description and modes.

    >>> profile = Profile(modes=(Mode(bands_hz=((2400e6, 2483.5e6),)),))
    >>> profile.covers(2440e6), profile.covers(868e6)
    (True, False)
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    description: str = Field(default="", max_length=200)
    modes: tuple[Mode, ...] = Field(default=(Mode(),), min_length=1)

    @cached_property
    def bands_hz(self) -> tuple[tuple[float, float], ...]:
        """The bands of all its modes, merged and in order. Empty if it may be anywhere."""
        if not all(mode.bands_hz for mode in self.modes):
            return ()
        return merged(band for mode in self.modes for band in mode.bands_hz)

    @cached_property
    def confusers(self) -> frozenset[Confusers]:
        """How many confusers its modes have."""
        return frozenset(mode.confusers for mode in self.modes)

    def covers(self, frequency_hz: float) -> bool:
        return _covers(self.bands_hz, frequency_hz)

    def with_variant(self, modes: tuple[Mode, ...], harmless: bool) -> "Profile":
        """Return it with the modes of a variant, or with one that fits anywhere if there are none.

        A variant has its label's confusers. So where a link has any, a mode that shows no period is left out: it would
        take them all for the link.
        """
        confusers = next(each for each in _CONFUSERS[::-1] if each in self.confusers)
        added = (each for each in modes or (Mode(),) if harmless or confusers == "none" or each.periods_s)
        own = (*self.modes, *(each.model_copy(update={"confusers": confusers}) for each in added))
        return Profile(description=self.description, modes=tuple(dict.fromkeys(own)))


ANYWHERE = Profile()
"""The profile of a label that has none."""


def merged(ranges: Iterable[Range], factor: float = 1.0) -> tuple[Range, ...]:
    """Return the ranges in order, with those that overlap or lie within this factor of each other joined.

    >>> merged([(5, 6), (1, 3), (2, 4)])
    ((1, 4), (5, 6))
    """
    joined: list[Range] = []
    for low, high in sorted(ranges):
        if joined and low <= joined[-1][1] * factor:
            joined[-1] = joined[-1][0], max(high, joined[-1][1])
        else:
            joined.append((low, high))
    return tuple(joined)


def _covers(bands_hz: tuple[tuple[float, float], ...], frequency_hz: float) -> bool:
    margin_hz = _BAND_MARGIN * frequency_hz
    for low_hz, high_hz in bands_hz:
        if low_hz - margin_hz <= frequency_hz <= high_hz + margin_hz:
            return True
    return not bands_hz
