"""Generated signals: emitters, channels, receivers and scenes."""

from rfwarden.simulate.busy import KINDS, busy_scene
from rfwarden.simulate.channel import (
    AWGN,
    BarrageJamming,
    BurstInterference,
    Channel,
    Dropouts,
    ImpulsiveJamming,
    draw_channel,
    rayleigh,
    rician,
)
from rfwarden.simulate.emitter import Emitter, EmitterKind, Packet, Shifted, tuned
from rfwarden.simulate.export import DATATYPES, write_scene
from rfwarden.simulate.generic import MODULATIONS, STRANGERS
from rfwarden.simulate.links import LINKS
from rfwarden.simulate.receiver import Receiver, Spur, draw_receiver
from rfwarden.simulate.scene import Scene, Source, Truth, single_burst
from rfwarden.simulate.windows import (
    FDL_CLASSES,
    FDL_RATE_HZ,
    NOISY_DRONE_CLASSES,
    NOISY_DRONE_RATE_HZ,
    fdl_window,
    noisy_drone_scene,
    noisy_drone_window,
)

__all__ = [
    "AWGN",
    "DATATYPES",
    "FDL_CLASSES",
    "FDL_RATE_HZ",
    "KINDS",
    "LINKS",
    "MODULATIONS",
    "NOISY_DRONE_CLASSES",
    "NOISY_DRONE_RATE_HZ",
    "STRANGERS",
    "BarrageJamming",
    "BurstInterference",
    "Channel",
    "Dropouts",
    "Emitter",
    "EmitterKind",
    "ImpulsiveJamming",
    "Packet",
    "Receiver",
    "Scene",
    "Shifted",
    "Source",
    "Spur",
    "Truth",
    "busy_scene",
    "draw_channel",
    "draw_receiver",
    "fdl_window",
    "noisy_drone_scene",
    "noisy_drone_window",
    "rayleigh",
    "rician",
    "single_burst",
    "tuned",
    "write_scene",
]
