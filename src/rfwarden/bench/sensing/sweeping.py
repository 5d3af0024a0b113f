"""One radio that sweeps 868 MHz, 2.4 GHz and 5.8 GHz at 20 MS/s: its alerts' delays, its false alerts and its memory.

Each trial runs `Watch` and its scheduler on a simulated radio, as fast as that is read. A retune costs 10 ms, and each
tuning has a floor and a DC offset of its own. An alert's time is the end of the burst that raised it plus the
scheduler's `DECISION_S`, so no figure depends on the machine.
"""

import math
import tempfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from rfwarden import simulate as sim
from rfwarden.bench.definition import Context, Result
from rfwarden.bench.runs import cached_result
from rfwarden.core.video_channels import ANALOGUE_VIDEO
from rfwarden.live.bands import parse_band
from rfwarden.live.events import Alert, Health, Notice
from rfwarden.live.scheduler import DECISION_S
from rfwarden.live.sources.simulated import Simulated
from rfwarden.live.watching import Watch, Watched, WatchOptions
from rfwarden.simulate.choices import draw_seed, pick

_RATE_HZ = 20e6
_BANDS = tuple(map(parse_band, ("868M", "2.4G", "5.8G")))
_WIFI_CHANNELS_HZ = (2412e6, 2437e6, 2462e6, 5745e6, 5805e6)
_BACKGROUND_DB, _LINK_DB = (12, 28), (10, 25)
_BEACON = "dji-droneid"
_LINKS = [label for label, kind in sim.LINKS.items() if kind.is_drone and label != _BEACON]
_START_S = (0.2, 3.0)  # anywhere in a pass
_TARGET_S, _LIMIT_S, _BEACON_LIMIT_S = 8.0, 12.0, 60.0
_AFTER_ALERT_S = 3.0  # a pass, in which a second alert would show
_TO_LEAVE_S = 90.0  # only listening is silence, and a sweep gives a lost emitter about a fifth of its time


@dataclass(frozen=True)
class Visit:
    """An emitter that sends from one time to another."""

    emitter: sim.Emitter
    from_s: float
    to_s: float = math.inf

    @property
    def label(self) -> str:
        return self.emitter.label

    def packets(self) -> Iterator[sim.Packet]:
        for packet in self.emitter.packets():
            if (start_s := packet.start_s + self.from_s) >= self.to_s:
                return
            yield replace(packet, start_s=start_s).cut(self.to_s - start_s)


def draw_background(rng: np.random.Generator) -> list[sim.Source]:
    """Draw five Wi-Fi networks, a Bluetooth link and a LoRaWAN device."""
    wifi = sim.LINKS["wifi"]
    emitters = [sim.tuned(wifi.build(rng, "wifi", "ofdm"), each) for each in _WIFI_CHANNELS_HZ]
    emitters += [sim.LINKS["bluetooth"].draw(rng), sim.tuned(sim.LINKS["lora"].draw(rng, "lorawan-125"), 868.1e6)]
    return [sim.Source(each, rng.uniform(*_BACKGROUND_DB)) for each in emitters]


def draw_link(label: str, rng: np.random.Generator) -> sim.Emitter:
    """Draw a device of this link, in any mode, with a fifth of its packets or more in the swept bands."""
    kind = sim.LINKS[label]
    while True:
        emitter = kind.build(rng, label, pick(rng, kind.modes))
        places_hz = [each.frequency_hz for each in islice(emitter.packets(), 100)]
        if np.mean([any(band.low_hz < each < band.high_hz for band in _BANDS) for each in places_hz]) >= 0.2:
            return emitter


@dataclass(frozen=True)
class Swept:
    """What a sensor reported."""

    alerts: list[Alert]
    troubles: list[str]
    health: Health


def sweep(sources: Sequence[sim.Source], seed: int, is_over: Callable[[float, list[Alert]], bool]) -> Swept:
    """Sweep these emitters until `is_over` says so, given the stream's time and the alerts so far."""
    radio = Simulated(
        name="simulate", sample_rate_hz=_RATE_HZ, center_frequency_hz=None, pace="reader", sources=sources, seed=seed
    )
    alerts, troubles = list[Alert](), list[str]()
    with tempfile.TemporaryDirectory() as home:
        watch = Watch([Watched(radio, _BANDS)], WatchOptions(home=Path(home), name="bench"))
        for event in watch.events(lambda: is_over(watch.health.stream_s, alerts) and watch.stop()):  # type: ignore[func-returns-value]
            if isinstance(event, Alert):
                alerts.append(event)
            elif isinstance(event, Notice) and event.trouble:
                troubles.append(event.topic)
    return Swept(alerts, troubles, watch.health)


def _time_s(alert: Alert) -> float:
    return alert.track.last_s + DECISION_S


def first_alerts(label: str, number: int, limit_s: float) -> Result:
    """Run one trial, and return the delay of its first alert and the names of all that came within a pass of that."""
    rng = np.random.default_rng([18, zlib.crc32(label.encode()), number])
    start_s, link = rng.uniform(*_START_S), draw_link(label, rng)
    sources = [*draw_background(rng), sim.Source(Visit(link, start_s), rng.uniform(*_LINK_DB))]

    def end_s(alerts: list[Alert]) -> float:
        return _time_s(alerts[0]) + _AFTER_ALERT_S if alerts else start_s + limit_s

    # The reader runs ahead of the alerts, by a time that does depend on the machine.
    alerts = sweep(sources, draw_seed(rng), lambda time_s, alerts: time_s > end_s(alerts) + 0.5).alerts
    alerts = alerts if alerts and _time_s(alerts[0]) <= start_s + limit_s else []
    appeared = [each for each in alerts if each.event == "appeared" and _time_s(each) <= end_s(alerts)]
    names = [each.track.label or "unknown" for each in appeared]
    return {"delay_s": _time_s(appeared[0]) - start_s if appeared else None, "names": names}


def _summed_up(trials: Sequence[tuple[str, Result]]) -> Result:
    """Return the figures of these trials, each with its label. A trial with no alert counts as the longest."""
    delays_s = np.array([math.inf if each["delay_s"] is None else each["delay_s"] for _, each in trials])
    others = Counter(" and ".join(each["names"]) or "no alert" for label, each in trials if each["names"] != [label])
    times_s = {"median_s": np.median(delays_s), "longest_s": delays_s.max()}
    return {
        "trials": len(trials),
        "one_alert": float(np.mean([len(each["names"]) == 1 for _, each in trials])),
        "right": 1 - others.total() / len(trials),
        "within_8_s": float(np.mean(delays_s <= _TARGET_S)),
        **{name: float(each) if math.isfinite(each) else None for name, each in times_s.items()},
        "others": [f"{name}: {count}" for name, count in others.most_common()],
    }


def sweep_latency(context: Context) -> Result:
    """Measure the time from a link's start, anywhere in the bands and in the pass, to its alert."""
    counts = dict.fromkeys(_LINKS, 3) | {ANALOGUE_VIDEO: 8, "dji-ocusync": 8, _BEACON: 5}
    trials: dict[str, list[tuple[str, Result]]] = {}
    for label in list(counts)[: context.size(1, len(counts))]:
        limit_s = context.size(1, round(_BEACON_LIMIT_S if label == _BEACON else _LIMIT_S))
        trials[label] = [
            (label, cached_result(context, label, ("sweep", label, each), partial(first_alerts, label, each, limit_s)))
            for each in range(context.size(1, counts[label]))
        ]
    every = [trial for label, own in trials.items() if label != _BEACON for trial in own]
    return {"links": {label: _summed_up(own) for label, own in trials.items()} | {"all but DroneID": _summed_up(every)}}


def sweep_night(context: Context) -> Result:
    """Count the alerts, the lost time and the growth of memory in ten minutes of sweeping over harmless background."""
    return cached_result(context, "Sweeping", "sweep night", partial(_night, context.size(1, 600)))


def _night(duration_s: float) -> Result:
    import psutil

    process, used_mb = psutil.Process(), list[float]()

    def is_over(time_s: float, _: list[Alert]) -> bool:
        if time_s > len(used_mb) * duration_s / 100:
            used_mb.append(process.memory_info().rss / 1e6)
        return time_s > duration_s

    swept = sweep(draw_background(np.random.default_rng([18, 0])), 0, is_over)
    fifths = np.array_split(used_mb, 5)
    return {
        "watched_s": swept.health.stream_s,
        "bursts": swept.health.bursts,
        "alerts": [each.track.name for each in swept.alerts if each.event == "appeared"],
        "troubles": swept.troubles,
        "blind_s": swept.health.blind_s,
        "second_fifth_mb": float(np.median(fifths[1])),
        "last_fifth_mb": float(np.median(fifths[-1])),
    }


def sweep_stay(context: Context) -> Result:
    """List the alerts of a drone that stays for five minutes, with a hopper at 2.4 GHz and video at 5.8 GHz."""
    return cached_result(context, "Sweeping", "sweep stay", partial(stay, context.size(1, 300), context.size(0, 1)))


def stay(duration_s: float, waits: int = 1) -> Result:
    """Return each label's events. If it `waits`, the sweep goes on after the drone has left, until its alerts close."""
    rng = np.random.default_rng([18, 1])
    links = [draw_link("expresslrs", rng), sim.tuned(sim.LINKS[ANALOGUE_VIDEO].draw(rng), 5769e6)]
    sources = [*draw_background(rng), *(sim.Source(Visit(each, 1.0, 1.0 + duration_s), 15) for each in links)]
    left_s: dict[str, float] = {}

    def is_over(time_s: float, alerts: list[Alert]) -> bool:
        for each in alerts:
            if each.event == "left":
                left_s.setdefault(each.id, time_s)
        is_closed = 2 * len(left_s) == len(alerts)
        return time_s > 1.0 + duration_s + (0 if is_closed else _TO_LEAVE_S * waits)

    emitters: dict[str, Result] = {each.label: {"appeared": 0, "left": 0, "reasons": []} for each in links}
    for alert in sweep(sources, 1, is_over).alerts:
        row = emitters.setdefault(alert.track.name, {"appeared": 0, "left": 0, "reasons": []})
        row[alert.event] += 1
        row["reasons"] += [alert.reason] * (alert.event == "left")
        if alert.id in left_s:
            row["left_after_s"] = round(left_s[alert.id] - 1.0 - duration_s)
    return {"stayed_s": duration_s, "emitters": emitters}
