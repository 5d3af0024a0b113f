"""A live sensor's alerts: their latency, their number and their false alarms. The data is simulated."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rfwarden import simulate as sim
from rfwarden.bench.definition import Context, Result
from rfwarden.bench.runs import cached_result
from rfwarden.bench.sensing.scenes import BACKGROUNDS, Background, recorded
from rfwarden.live.alerts import Alerter
from rfwarden.live.events import Alert
from rfwarden.live.policy import Policy
from rfwarden.live.sources import open_source
from rfwarden.live.watching import Watch, WatchOptions
from rfwarden.model.file import open_model
from rfwarden.model.recogniser import Recogniser
from rfwarden.recordings import Overrides
from rfwarden.scan.engine import Engine
from rfwarden.scan.inference import Inference

_RATE_HZ, _CENTRE_HZ = 20e6, 2437e6
_BLOCK_S = 0.01


class SensedBlock(NamedTuple):
    """What a sensor made of one block of samples."""

    end_s: float
    bursts: int
    alerts: list[str | None]
    """The label of each emitter that appeared. An unknown one has None."""
    identities: int = 0
    """How many of the bursts had one."""


def sensed_blocks(scene: sim.Scene, recogniser: Recogniser) -> Iterator[SensedBlock]:
    """Run a scene through the engine and the alerter of `watch`, uncalibrated and with the default policy.

    Each block is finished before the next is read, so the times are those of a sensor that computes in no time.
    """
    alerter, samples = Alerter(Policy(), None), 0
    with Engine(scene.sample_rate_hz, Inference(recogniser, 0.0).detections) as engine:
        engine.restart(0.0, scene.center_frequency_hz)
        for block in scene.blocks(round(_BLOCK_S * scene.sample_rate_hz)):
            samples += len(block)
            found = [*engine.feed(block), *(engine.finish() if samples == scene.sample_count else engine.drain())]
            changes = [each for detection, _ in found for each in alerter.add(detection)[1]]
            changes += alerter.advance(engine.settled_s)
            alerts = [each.track.label for each in changes if each.event == "appeared"]
            identities = sum(detection.identity is not None for detection, _ in found)
            yield SensedBlock(samples / scene.sample_rate_hz, len(found), alerts, identities)


def alert_latency(context: Context) -> Result:
    """Measure the time from an emitter's first burst to its alert, in a replay at the real rate on a quiet machine.

    The link sends every 10 ms, with a quarter of its hops in view. It starts at another point of a stride each time.
    """
    backgrounds = {"alone": [], "among Bluetooth": ["bluetooth"], "among Wi-Fi and Bluetooth": ["wifi", "bluetooth"]}
    return {"scenes": {name: _delays(context, labels) for name, labels in backgrounds.items()}}


def _delays(context: Context, background: list[str]) -> Result:
    delays_s = []
    with tempfile.TemporaryDirectory(dir=context.out) as folder:
        for trial, start_s in enumerate(np.linspace(0.42, 0.515, context.size(1, 8))):
            link = sim.Shifted(sim.LINKS["graupner-hott"].draw(np.random.default_rng(trial), "uplink"), 0, -start_s)
            scene = sim.busy_scene(trial, _RATE_HZ, _CENTRE_HZ, 1.5, background, (10, 20))
            scene = replace(scene, sources=(*scene.sources, sim.Source(link, 25)))
            first_s = min(each.start_s for each in scene.truth() if each.label == "graupner-hott")
            source = open_source(str(recorded(context, scene).path), Overrides())
            watch = Watch(source, WatchOptions(home=Path(folder)))
            alerts = [each for each in watch.events() if isinstance(each, Alert) and each.track.drone]
            assert watch.began_at
            delays_s += [alert.time - watch.began_at - first_s for alert in alerts[:1]]
    times = {"median_s": float(np.median(delays_s)), "longest_s": max(delays_s)} if delays_s else {}
    return {"alerts": len(delays_s)} | times


def hoppers(context: Context) -> Result:
    """Count the alerts for three hoppers among Wi-Fi and Bluetooth, with a quarter of their hop sets in view."""
    recogniser, scenes = Recogniser(open_model("drones")), list[Result]()
    count = context.size(1, 24)
    for seed in range(100, 100 + count):
        scene = sim.busy_scene(seed, _RATE_HZ, _CENTRE_HZ, context.size(3, 20) / 10)
        alerts = [label for block in sensed_blocks(scene, recogniser) for label in block.alerts]
        sent = sorted(source.emitter.label for source in scene.sources[:3])
        scenes.append({"sent": sent, "alerts": sorted(alerts, key=str)})
        context.progress("Scenes", len(scenes), count)
    three = sum(len(each["alerts"]) == 3 for each in scenes)
    right = sum(each["sent"] == each["alerts"] for each in scenes)
    return {"scenes": count, "with_three_alerts": three, "right": right, "each": scenes}


def quiet_night(context: Context) -> Result:
    """Count an uncalibrated sensor's alerts and identities in an hour of harmless background, at many sites."""
    recogniser, bands = Recogniser(open_model("drones")), {}
    for name, band in BACKGROUNDS.items():
        watch = partial(_watch_site, recogniser, band, band.duration_s / context.size(50, 1))
        sites = range(context.size(1, band.sites))
        bands[name] = _added_up([cached_result(context, name, (name, site), partial(watch, site)) for site in sites])
    return {"bands": bands | {"all": _added_up(list(bands.values()))}}


def _watch_site(recogniser: Recogniser, band: Background, duration_s: float, site: int) -> Result:
    blocks = list(sensed_blocks(band.draw(site, duration_s), recogniser))
    labels = [label for block in blocks for label in block.alerts]
    return {
        "watched_s": blocks[-1].end_s,
        "bursts": sum(block.bursts for block in blocks),
        "identities": sum(block.identities for block in blocks),
        "drone_alerts": [label for label in labels if label],
        "unknown_alerts": labels.count(None),
    }


def _added_up(results: Sequence[Result]) -> Result:
    counts = ("watched_s", "bursts", "identities", "unknown_alerts", "seconds")
    sums = {key: sum(each[key] for each in results) for key in counts}
    return sums | {"drone_alerts": sorted(label for each in results for label in each["drone_alerts"])}
