"""A live sensor's alerts: their latency, their number and their false alarms. The data is simulated."""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from threading import Event

import numpy as np

from rfwarden import simulate as sim
from rfwarden.bench.definition import Context, Result
from rfwarden.bench.sensing.memory import process_tree_mb
from rfwarden.bench.sensing.scenes import recorded
from rfwarden.core.arrays import Samples
from rfwarden.live.alerts import Alerter, Policy
from rfwarden.live.events import Alert
from rfwarden.live.sources import open_source
from rfwarden.live.sources.source import Chunk, Reading, Source
from rfwarden.live.watching import Watch, WatchOptions
from rfwarden.model.file import open_model, save_model
from rfwarden.model.recogniser import Recogniser
from rfwarden.recordings import Overrides
from rfwarden.scan.pipeline import Detection, Stream, scan_stream
from rfwarden.simulate.emitter import Hopper
from rfwarden.workflows.calibration import fit_calibration

_RATE_HZ, _CENTRE_HZ = 20e6, 2437e6
_BACKGROUND_RATE_HZ = 10e6


@dataclass(kw_only=True)
class _Generated(Source):
    """A source that makes its samples as fast as they are read, so that none is dropped."""

    blocks: Iterator[Samples]

    def read(self, stop: Event) -> Reading:
        for block in self.blocks:
            yield Chunk.of(block / 256, self.center_frequency_hz)


def alert_latency(context: Context) -> Result:
    """Measure the time from an emitter's first burst to its alert, in a replay at the real rate on a quiet machine.

    The link sends every 10 ms, on one channel. It starts at another point of the detector's stride each time.
    """
    backgrounds = {"alone": [], "among Bluetooth": ["bluetooth"], "among Wi-Fi and Bluetooth": ["wifi", "bluetooth"]}
    return {"scenes": {name: _delays(context, labels) for name, labels in backgrounds.items()}}


def _delays(context: Context, background: list[str]) -> Result:
    delays_s = []
    with tempfile.TemporaryDirectory(dir=context.out) as folder:
        for trial, start_s in enumerate(np.linspace(0.42, 0.515, context.size(1, 8))):
            hopper = sim.LINKS["graupner-hott"].draw(np.random.default_rng(trial))
            assert isinstance(hopper, Hopper)
            link = sim.Shifted(replace(hopper, slots=hopper.slots[:1], channels_hz=(_CENTRE_HZ + 2e6,)), 0, -start_s)
            scene = sim.busy_scene(trial, _RATE_HZ, _CENTRE_HZ, 1.0, background, (10, 20))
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
        alerter = Alerter(Policy(), None)
        found = scan_stream(Stream(scene.blocks(), _RATE_HZ), recogniser)
        alerts = [change.track.label for each in found for change in alerter.add(each)[1]]
        sent = sorted(source.emitter.label for source in scene.sources[:3])
        scenes.append({"sent": sent, "alerts": sorted(alerts, key=str)})
        context.progress("Scenes", len(scenes), count)
    three = sum(len(each["alerts"]) == 3 for each in scenes)
    right = sum(each["sent"] == each["alerts"] for each in scenes)
    return {"scenes": count, "with_three_alerts": three, "right": right, "each": scenes}


def quiet_night(context: Context) -> Result:
    """Count false alerts in ten minutes of Wi-Fi, Bluetooth, Zigbee and a stranger, after calibrating on one more."""
    learned_s, watched_s = context.size(2, 60), context.size(2, 600)
    labels = ["wifi", "bluetooth", "zigbee"]
    scene = sim.busy_scene(7, _BACKGROUND_RATE_HZ, _CENTRE_HZ, learned_s + watched_s, labels, strangers=1)
    blocks, model = scene.blocks(round(_BACKGROUND_RATE_HZ / 50)), open_model("drones")
    first = Stream(islice(blocks, 50 * learned_s), _BACKGROUND_RATE_HZ)
    found = (
        replace(each, frequency_hz=_CENTRE_HZ + each.burst.offset_hz) for each in scan_stream(first, Recogniser(model))
    )
    calibration = fit_calibration([(Path("background"), found)], learned_s, 0.1)
    memory_mb: list[int] = []
    alerts, uncalibrated = [], Alerter(Policy(), None)
    without = []
    with tempfile.TemporaryDirectory(dir=context.out) as folder:
        path = Path(folder, "site.rfw")
        save_model(replace(model, manifest=model.manifest.model_copy(update={"calibration": calibration})), path)
        source = _Generated(
            name="scene",
            sample_rate_hz=_BACKGROUND_RATE_HZ,
            center_frequency_hz=_CENTRE_HZ,
            pace="reader",
            blocks=blocks,
        )
        watch = Watch(source, WatchOptions(str(path), home=Path(folder)))
        for event in watch.events():
            if isinstance(event, Alert):
                alerts.append(event.track.label or "unknown")
            elif isinstance(event, Detection):
                without += [change.track.label or "unknown" for change in uncalibrated.add(event)[1]]
                list(uncalibrated.advance(event.burst.start_s - 1))
                if event.burst.start_s > len(memory_mb) * watched_s / 10:
                    memory_mb.append(process_tree_mb(os.getpid()))  # with the simulator's
                    context.progress("Watching", len(memory_mb), 10)
    health = watch.health
    return {
        "watched_s": health.stream_s,
        "blind_s": health.blind_s,
        "bursts": health.bursts,
        "alerts": alerts,
        "alerts_without_calibration": without,
        "calibration": calibration.model_dump(),
        "memory_mb": memory_mb,
    }
