"""Invented links, which no bundled model has a class for, as heard at simulated sites."""
# MERGED bench.fdl.task: The simulated task on which federated methods are compared.
# MERGED bench.fdl.recorded: Real recordings in place of the simulated task: DIR/train, DIR/test and DIR/unknown, or a Noisy Drone RF set.

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path
from typing import Literal

import numpy as np

from rfwarden import simulate as sim
from rfwarden.bench.definition import Setting
from rfwarden.bench.runs import source_digest
from rfwarden.datasets.cache import Cache, cached_examples, kept_examples, write_examples
from rfwarden.datasets.labelled import Labelled, read_labelled
from rfwarden.datasets.noisy_drone import read_set
from rfwarden.datasets.splits import identified, partition_rows, refuse_shared
from rfwarden.dsp.features.front_end import BurstFrontEnd, Example, ExampleSet
from rfwarden.federated.run_config import choose_start
from rfwarden.federated.settings import Settings
from rfwarden.learn.partitions import Partitions, plain_partitions, private_partitions
from rfwarden.model.model import ModelSpec
from rfwarden.privacy.accountant import Unit
from rfwarden.privacy.ledger import Ledger
from rfwarden.privacy.worker import Allowance
from rfwarden.recordings import Overrides
from rfwarden.scan.pipeline import Stream
from rfwarden.simulate.channel import Interference
from rfwarden.simulate.choices import draw_seed, log_uniform
from rfwarden.simulate.emitter import Transmitter, Waveform
from rfwarden.simulate.waveforms.fm import Fsk, Sweep
from rfwarden.simulate.waveforms.linear import Linear, OnOff
from rfwarden.simulate.waveforms.ofdm import Ofdm
from rfwarden.storage import home_folder

RATE_HZ = 2e6
_WIDTH_HZ = 300e3
_DURATION_S = 1.5e-3

# Each takes about the width that it is given. They come in pairs that differ in one detail.
KNOWN: dict[str, Callable[[float], Waveform]] = {
    "fsk-narrow": lambda hz: Fsk(hz / 1.2, 0.6, 0.5),
    "fsk-wide": lambda hz: Fsk(hz / 1.5, 0.85, 0.5),
    "fsk-barker": lambda hz: Fsk(hz / 1.2, 0.6, 0.5, code=(1, 1, 1, -1, -1, 1, -1)),
    "fsk-four": lambda hz: Fsk(hz / 1.8, 0.4, 0.5, levels=4),
    "psk-two": lambda hz: Linear(hz / 1.3, 2, "root-raised-cosine", 0.5),
    "psk-eight": lambda hz: Linear(hz / 1.3, 8, "root-raised-cosine", 0.5),
    "ook-three": lambda hz: OnOff(hz / 2, ((1, 0, 0), (1, 1, 0)), 1.0),
    "ook-two": lambda hz: OnOff(hz / 2, ((0, 1), (1, 0)), 1.0),
}
STRANGERS: dict[str, Callable[[float], Waveform]] = {
    "sweep": lambda hz: Sweep(0.9 * hz, 40 / hz),
    "ofdm": lambda hz: Ofdm(hz / 27, 32, 27, 8),
    "fsk-slow": lambda hz: Fsk(hz / 5, 4.0, 1.0),
}
ALL_LABELS = (*KNOWN, *STRANGERS)


@dataclass(frozen=True)
class Conditions:
    """How much the devices of one link differ, and how well they are heard."""

    spread: float
    """A device's rate, and its packets' length, lie within this factor of the usual ones."""
    snr_db: tuple[float, float]
    """In band."""


@dataclass(frozen=True)
class Site:
    """What every burst heard at one place has in common."""

    channel: sim.Channel
    receiver: sim.Receiver


@dataclass(frozen=True)
class _Device:
    packet: sim.Packet
    label: str

    def packets(self) -> Iterator[sim.Packet]:
        return repeat(self.packet)


Place = int | Literal["fading", "jammed"] | None
"""A numbered site, one whose channel varies with time, or none in particular."""


def site_of(place: Place) -> Site | None:
    if not isinstance(place, str):
        return None if place is None else _draw_site(place)
    # The FDL paper names these impairments and gives no figures for them. The jammer is 10 dB above the noise.
    bursts = sim.BurstInterference(6.0, 2 * _DURATION_S, 0.05 * _DURATION_S, RATE_HZ / 4)
    dropouts = sim.Dropouts(2 * _DURATION_S, 0.05 * _DURATION_S)
    channel = sim.Channel((0.0, 1e-6, 2e-6), (0.0, -3.0, -6.0), 0.0, 200.0, dropouts=dropouts, interference=(bursts,))
    if place == "jammed":
        channel = replace(channel, interference=(bursts, sim.BarrageJamming(10.0)))
    return Site(channel, sim.draw_receiver(np.random.default_rng(2), RATE_HZ))


def _draw_site(number: int) -> Site:
    """Echoes of its own, and in turn impulses, a carrier in the channel, bursts of noise and a neighbouring channel."""
    rng = np.random.default_rng([1, number])
    kinds: tuple[Interference, ...] = (
        sim.ImpulsiveJamming(rng.uniform(14, 18), log_uniform(rng, 1e4, 4e4)),
        sim.BarrageJamming(rng.uniform(-4, 0), 2e3, rng.uniform(-0.3, 0.3) * _WIDTH_HZ),
        sim.BurstInterference(rng.uniform(4, 8), log_uniform(rng, 1e-4, 4e-4), 3e-5, 1.5e6),
        sim.BarrageJamming(rng.uniform(-3, 1), 0.3 * _WIDTH_HZ, rng.choice((-0.4, 0.4)) * _WIDTH_HZ),
    )
    echo = (0.0, rng.uniform(2e-6, 8e-6)), (0.0, rng.uniform(-9, -3))
    channel = sim.Channel(*echo, k_factor=20.0, doppler_hz=20.0, interference=(kinds[number % len(kinds)],))
    return Site(channel, sim.draw_receiver(rng, RATE_HZ))


def hear(
    label: str, conditions: Conditions, site: Site | None, front_end: BurstFrontEnd, rng: np.random.Generator
) -> Example:
    """One recording's burst, through the detector. A recording in which none is found is drawn again.

    Without a site, each recording has a channel and a receiver of its own.
    """
    while True:
        width_hz, duration_s = (usual * conditions.spread ** rng.uniform(-1, 1) for usual in (_WIDTH_HZ, _DURATION_S))
        waveform, transmitter = (KNOWN | STRANGERS)[label](width_hz), Transmitter(ramp_s=rng.uniform(2e-6, 1e-5))
        device = _Device(sim.Packet(0.0, duration_s, 2.44e9, "", waveform, draw_seed(rng), transmitter), label)
        place = site or Site(sim.draw_channel(rng), sim.draw_receiver(rng, RATE_HZ))
        snr_db = rng.uniform(*conditions.snr_db)
        samples, truth = sim.single_burst(
            device, rng, RATE_HZ, snr_db, place.channel, place.receiver, offset_hz=0.0 if site else None, margin_s=1e-3
        )
        stream = Stream([samples], RATE_HZ)
        found = [segment for detected in stream.segments() for segment in detected if segment.burst.iou(truth) > 0.2]
        if found:
            return front_end.example(stream.measure(max(found, key=lambda segment: segment.burst.iou(truth)))[1])


SENSORS = 10
HARD = Conditions(spread=4.0, snr_db=(0.0, 12.0))
ORDINARY = Conditions(spread=1.1, snr_db=(0.0, 20.0))
LABELS = tuple(KNOWN)


@dataclass(frozen=True)
class SimulatedTask:
    """Every example is the one burst of a recording of its own."""

    setting: Setting
    conditions: Conditions = HARD
    settings: Settings = Settings()  # noqa: RUF009 (frozen)
    """They choose the network, and so the front end."""

    def partitioned(self, count: int, each: int, seed: int = 0, site: Place = None) -> dict[str, ExampleSet]:
        """`count` sensors with about `each` examples."""
        pool, label_skew = self.examples("train", count * each, site), self.settings.simulation.label_skew
        hands = partition_rows(pool.labels, count, np.random.default_rng(seed), label_skew)
        return {name: pool.take(rows) for name, rows in hands.items()}

    def test(self, site: Place = None) -> ExampleSet:
        """The known links, and strangers with higher label numbers."""
        return self.examples("test", self.setting.size(55, 440 if isinstance(site, int) else 4400), site)

    def examples(self, part: str, count: int, site: Place = None) -> ExampleSet:
        spec = choose_start(self.settings.network, LABELS).spec
        labels = LABELS if part == "train" else ALL_LABELS
        seed = hashlib.sha256(repr((part, site, self.conditions)).encode()).digest()
        facts = (
            spec.front_end.model_dump(),
            source_digest("dsp/*.py", "scan/stream.py", "simulate/**/*.py", "bench/fdl/task.py"),
        )
        key = hashlib.sha256(seed + repr(facts).encode()).hexdigest()

        def fill(folder: Path) -> None:
            front_end = spec.front_end
            assert isinstance(front_end, BurstFrontEnd)
            rng, place = np.random.default_rng(list(seed)), site_of(site)
            self.setting.progress("Simulating", 0, 1)
            made = (hear(labels[n % len(labels)], self.conditions, place, front_end, rng) for n in range(count))
            write_examples(folder, ((example, n % len(labels), False) for n, example in enumerate(made)))

        examples = kept_examples(Cache(home_folder(None, "cache")), f"task-{key[:16]}-{count}", fill, spec)
        return replace(
            examples, held_out=np.random.default_rng(list(seed)).random(count) < self.settings.verdict.held_out
        )


def allowances(sensors: dict[str, ExampleSet], epsilon: float, ledger: Ledger) -> dict[str, Allowance]:
    """Each example is a protected unit."""
    return {
        name: Allowance(epsilon, ledger, [Unit(f"{name} {n}", 0, 1) for n in own.unit_of_each])
        for name, own in sensors.items()
    }


@dataclass(frozen=True)
class Recorded:
    setting: Setting
    folder: Path
    training: list[Labelled]
    tested: list[Labelled]

    @classmethod
    def read(cls, setting: Setting, folder: Path) -> "Recorded":
        if read_set(folder, Overrides(), "train"):
            training, tested = read_labelled(folder, Overrides()), read_labelled(folder, Overrides(), part="test")
        else:
            training, tested = (read_labelled(folder / part, Overrides()) for part in ("train", "test"))
            if (folder / "unknown").exists():
                tested += read_labelled(folder / "unknown", Overrides(), "stranger")
        training, tested = identified(training, setting.progress), identified(tested, setting.progress)
        refuse_shared(tested, training, "training data")
        return cls(setting, folder, training, tested)

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(sorted({label for item in self.training for label in item.labels}))

    def partitions(
        self, count: int, spec: ModelSpec, settings: Settings, seed: int, epsilon: float | None, ledger: Ledger
    ) -> Partitions:
        """As `train --sensors` deals them. Private runs on too little data are measured, and not refused."""
        given = self.folder, {"all": self.training}, count, spec, settings
        if epsilon is None:
            return plain_partitions(*given, seed, _store(), self.setting.progress)
        return private_partitions(*given, epsilon, ledger, _store(), self.setting.progress, any_size=True)

    def test(self, spec: ModelSpec) -> ExampleSet:
        """The labelled bursts of the test recordings. Strangers have higher label numbers."""
        strangers = sorted({label for item in self.tested for label in item.labels} - set(spec.labels))
        wider = spec.model_copy(update={"labels": (*spec.labels, *strangers)})
        return cached_examples(self.tested, wider, 1, 0, _store(), self.setting.progress)[1]


def _store() -> Cache:
    return Cache(home_folder(None, "cache"))
