"""What is known of a few bundled links by their labels, beyond the profiles that a model file holds."""

from dataclasses import dataclass
from enum import Enum, auto

from rfwarden.core.video_channels import ANALOGUE_VIDEO
from rfwarden.identity import DRONE_ID, droneid

OCUSYNC = "dji-ocusync"


class Direction(Enum):
    UPLINK = auto()
    """The remote control, which is narrow and hops."""
    DOWNLINK = auto()
    """The video, which is wide and keeps its channel."""


@dataclass(frozen=True)
class LinkTraits:
    """A trait that is zero or empty does not apply to the link."""

    downlink_from_hz: float = 0.0
    """The width that parts a narrow uplink from a wide downlink, where one label stands for both."""
    sideband_reach_hz: float = 0.0
    """How far from the core of a continuous signal its sidebands lie."""
    least_width_hz: float = 0.0
    """What a receiver must pass of a signal whose profile states no width."""
    channels_hz: tuple[float, ...] = ()
    """The centres on which it is known to send."""


_NONE = LinkTraits()
_TRAITS: dict[str | None, LinkTraits] = {
    # The uplinks are up to 2.2 MHz wide, and the downlinks 9 MHz or more.
    OCUSYNC: LinkTraits(downlink_from_hz=4e6),
    # The sound lies 6.5 MHz from the carrier, which the picture moves by about 3 MHz. The picture needs 8 MHz.
    ANALOGUE_VIDEO: LinkTraits(sideband_reach_hz=10e6, least_width_hz=8e6),
    DRONE_ID: LinkTraits(channels_hz=droneid.CHANNELS_HZ),
}


def link_traits(label: str | None) -> LinkTraits:
    return _TRAITS.get(label, _NONE)


def direction_of(label: str | None, bandwidth_hz: float) -> Direction | None:
    """Return which of the label's two links sends a burst of this width, or None if it has only one.

    >>> direction_of(OCUSYNC, 9e6).name, direction_of("expresslrs", 9e6)
    ('DOWNLINK', None)
    """
    if not (from_hz := link_traits(label).downlink_from_hz):
        return None
    return Direction.DOWNLINK if bandwidth_hz >= from_hz else Direction.UPLINK
