"""Simulate labelled IQ. The same seed gives the same samples.

    waveform -> packet (transmitter, resampling) -> channel -> scene (sum, plus noise) -> receiver

- `links`: the drone links and networks known by name, and how to add one; `specs`: their bands, periods and channels
- `generic`: modulations and unknown emitters; `meters`: the unknown ones below 1 GHz
- `broadcasts`: identities that can be decoded; `flight`: what they say, and their emitter; `remote_id`: its frames
- `waveforms`: the modulators that those share; `emitter`: packets, transmitters and schedules
- `channel`: fading and interference; `receiver`: an SDR's impairments
- `scene`: emitters in noise, with ground truth; `busy`: a random crowded band; `export`: a scene as SigMF
- `windows`: stand-ins for two papers' data sets
- `baseband`, `resample`, `choices`: carriers, noise and power; rate conversion; drawing and checking parameters
"""

from rfwarden.simulate.broadcasts import BROADCASTS, broadcast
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
from rfwarden.simulate.flight import Flight
from rfwarden.simulate.generic import MODULATIONS, STRANGERS
from rfwarden.simulate.links import DRONE_LINKS, LINKS
from rfwarden.simulate.receiver import Receiver, Spur, draw_receiver
from rfwarden.simulate.scene import Scene, Source, Truth, single_burst
from rfwarden.simulate.specs import ChannelPlan, ModeSpec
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
    "BROADCASTS",
    "DATATYPES",
    "DRONE_LINKS",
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
    "ChannelPlan",
    "Dropouts",
    "Emitter",
    "EmitterKind",
    "Flight",
    "ImpulsiveJamming",
    "ModeSpec",
    "Packet",
    "Receiver",
    "Scene",
    "Shifted",
    "Source",
    "Spur",
    "Truth",
    "broadcast",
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
