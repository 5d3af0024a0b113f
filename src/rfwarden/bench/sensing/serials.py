"""The alerts of `watch` for a DJI drone whose serial is allowed, alone and with an intruder. The data is simulated.

A drone is a DroneID beacon, a hopping OcuSync control link and a video link. Both drones' beacons use the middle of the
band, and their video links its two sides, so that every part of both is in view.
"""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rfwarden import simulate as sim
from rfwarden.bench.definition import Context, Result
from rfwarden.bench.runs import cached_result
from rfwarden.bench.sensing.sweeping import Visit
from rfwarden.live.events import Alert
from rfwarden.live.policy import Policy
from rfwarden.live.sources.simulated import Simulated
from rfwarden.live.watching import Watch, WatchOptions
from rfwarden.scan.link_traits import OCUSYNC
from rfwarden.simulate.choices import pick

_RATE_HZ, _CENTRE_HZ, _VIDEO_OFFSET_HZ = 32e6, 2444.5e6, 10e6
_SNR_DB = (12, 25)
_OURS = sim.Flight("1WNBH0000001A1", north_m_s=5.0)
_ELSEWHERE = replace(_OURS, latitude=_OURS.latitude + 0.005, north_m_s=-8.0)


class _Case(NamedTuple):
    has_intruder: bool
    claim: sim.Flight | None = None
    """What the intruder broadcasts, if anything."""


CASES = {
    "alone": _Case(False),
    "with a second of its make": _Case(True, replace(_ELSEWHERE, serial="1WNBH0000002B2")),
    "with a second that has no beacon": _Case(True),
    "with a copy of its serial": _Case(True, _ELSEWHERE),
    "with a copy of its serial and position": _Case(True, _OURS),
}


def draw_drone(rng: np.random.Generator, flight: sim.Flight | None, side: int, from_s: float) -> list[sim.Source]:
    """Draw a drone whose links start at this time, and whose beacon starts within a period of that."""
    kind = sim.LINKS[OCUSYNC]
    control = kind.draw(rng, pick(rng, ("uplink-1.1", "uplink-2.2")))
    while abs(next(control.packets()).frequency_hz - _CENTRE_HZ) > 100e6:
        control = kind.draw(rng, pick(rng, ("uplink-1.1", "uplink-2.2")))
    video = sim.tuned(kind.draw(rng, pick(rng, ("downlink-9", "o3-9"))), _CENTRE_HZ + side * _VIDEO_OFFSET_HZ)
    emitters = [Visit(control, from_s), Visit(video, from_s + rng.uniform(0, 0.01))]
    if flight:
        emitters.append(Visit(sim.broadcast("droneid", flight, rng, _CENTRE_HZ), from_s + rng.uniform(0.05, 0.55)))
    return [sim.Source(each, rng.uniform(*_SNR_DB)) for each in emitters]


def draw_sources(case: str, seed: int) -> list[sim.Source]:
    rng, (has_intruder, claim) = np.random.default_rng([seed, list(CASES).index(case)]), CASES[case]
    sources = draw_drone(rng, _OURS, -1, 0.1)
    return sources + (draw_drone(rng, claim, 1, rng.uniform(0.1, 1.0)) if has_intruder else [])


def allowed_serials(context: Context) -> Result:
    """Count the alerts in each of `CASES`. One is right where there is an intruder, and none where there is not."""
    duration_s, cases = context.size(8, 35) / 10, {}
    for name, case in CASES.items():
        trials = [
            cached_result(context, name, ("serials", name, seed), partial(_trial, context, name, seed, duration_s))
            for seed in range(context.size(1, 3))
        ]
        cases[name] = {
            "trials": len(trials),
            "right": sum(len(each["alerts"]) == case.has_intruder for each in trials),
            "alerts": sum(len(each["alerts"]) for each in trials),
            "said": sorted({said for each in trials for said in each["alerts"]}),
        }
    return {"cases": cases}


def _trial(context: Context, case: str, seed: int, duration_s: float) -> Result:
    """Return what each alert said at its end: its concern, or else its serial."""
    sources = draw_sources(case, seed)
    radio = Simulated(
        name="simulate", sample_rate_hz=_RATE_HZ, center_frequency_hz=_CENTRE_HZ, pace="reader", sources=sources
    )
    policy = Policy.model_validate({"allowed_serials": [_OURS.serial]})
    with tempfile.TemporaryDirectory(dir=context.out) as home:
        options = WatchOptions(policy=policy, clip_quota_mb=0, home=Path(home))
        watch = Watch(radio, options)
        events = watch.events(lambda: watch.stop() if watch.health.stream_s >= duration_s else None)
        ends = [each.track for each in events if isinstance(each, Alert) and each.event == "left"]
    return {"alerts": [each.concern or (each.identity and each.identity.serial) or each.name for each in ends]}
