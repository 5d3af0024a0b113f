"""The demonstration: five simulated sites train together, and their model scans a scene with a stranger in it."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rfwarden import simulate as sim
from rfwarden.core.arrays import Integers, Tensors
from rfwarden.core.atomic import make_folder
from rfwarden.core.progress import Progress, silent
from rfwarden.dsp.features.front_end import ExampleSet
from rfwarden.federated.messages import Plan
from rfwarden.federated.participant import Trained, Trainer
from rfwarden.learn.federation import Federated
from rfwarden.learn.training import TrainOptions, train
from rfwarden.model.recogniser import Recogniser
from rfwarden.recordings import write_sigmf
from rfwarden.scan.files import Failed, Summary
from rfwarden.workflows.report import write_scan_report

SITES = {
    "airfield": ("dji-lightbridge", "frsky-accst", "futaba-fasst"),
    "depot": ("flysky-afhds", "frsky-accst", "zigbee"),
    "harbour": ("dji-lightbridge", "graupner-hott", "zigbee"),
    "prison": ("dji-lightbridge", "flysky-afhds", "futaba-fasst"),
    "stadium": ("flysky-afhds", "graupner-hott", "frsky-accst"),
}
FAULTY_SITE = "harbour"
HARMLESS = ("zigbee",)
STRANGER = "expresslrs"
_RATE_HZ = 20e6
_CENTRE_HZ = 2437e6
_SETTINGS = "[training]\nexamples = {examples}\nrounds = {rounds}\n"


@dataclass(frozen=True)
class Demonstration:
    """The training run, the scan's summary, and the files that were written."""

    trained: Federated
    summary: Summary
    model: Path
    scene: Path
    report: Path


@dataclass(frozen=True)
class _Faulty:
    """Sends NaN in the second round, as a sensor with bad memory might."""

    trainer: Trainer

    def train(self, weights: Tensors, examples: ExampleSet, rows: Integers, plan: Plan) -> Trained:
        if plan.round == 1:
            return Trained({name: np.full_like(value, np.nan) for name, value in weights.items()})
        return self.trainer.train(weights, examples, rows, plan)


def demonstrate(folder: Path, progress: Progress = silent, recordings_each: int = 20, rounds: int = 8) -> Demonstration:
    """Write a model, a scene and a report to `folder`. The sites' recordings are temporary."""
    make_folder(folder, "--out")
    model, report = folder / "demo.rfw", folder / "demo-report.html"
    with tempfile.TemporaryDirectory() as scratch:
        sites, config = Path(scratch, "sites"), Path(scratch, "settings.toml")
        _record_sites(sites, recordings_each, progress)
        config.write_text(_SETTINGS.format(examples=180 * recordings_each, rounds=rounds))
        options = TrainOptions(
            sites=True, config=config, home=Path(scratch), attacks={FAULTY_SITE: _Faulty}, harmless=HARMLESS
        )
        trained = train(sites, model, options, progress)
    scene = sim.write_scene(_scene(), folder / "demo-scene", "ci16")
    (scanned,) = write_scan_report([str(scene)], Recogniser(trained.model), report)
    if isinstance(scanned, Failed):
        raise scanned.error
    return Demonstration(trained, scanned.summary, model, scene, report)


def _scene() -> sim.Scene:
    links = sorted({link for heard in SITES.values() for link in heard})
    scene = sim.busy_scene(3, 2 * _RATE_HZ, _CENTRE_HZ, 0.05, links, (15, 28))
    stranger = sim.tuned(sim.LINKS[STRANGER].draw(np.random.default_rng(0), "lora-sf7"), _CENTRE_HZ + 3.5e6)
    return replace(scene, sources=(*scene.sources, sim.Source(stranger, 22)))


def _record_sites(folder: Path, recordings_each: int, progress: Progress) -> None:
    rng = np.random.default_rng(0)
    for done, (site, links) in enumerate(SITES.items()):
        receiver = sim.draw_receiver(rng, _RATE_HZ)
        for link in links:
            (folder / site / link).mkdir(parents=True)
            for number in range(recordings_each):
                emitter = sim.LINKS[link].draw(rng)
                snr_db, channel = rng.uniform(12, 30), sim.draw_channel(rng)
                samples, _ = sim.single_burst(emitter, rng, _RATE_HZ, snr_db, channel, receiver)
                write_sigmf(folder / site / link / str(number), samples, _RATE_HZ, _CENTRE_HZ)
        progress("Simulating the sites", done + 1, len(SITES))
