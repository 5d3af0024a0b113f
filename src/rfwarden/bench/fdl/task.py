"""The classification task on which federated methods are compared.

`SimulatedTask` has eight invented links, which no bundled model has a class for, and three strangers. `RecordedTask`
takes its place with real recordings: DIR/train, DIR/test and DIR/unknown, or a Noisy Drone RF set.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import cycle, islice, repeat
from pathlib import Path
from typing import Literal

import numpy as np

from rfwarden import simulate as sim
from rfwarden.bench.definition import Context
from rfwarden.bench.runs import generated_examples, user_cache
from rfwarden.core.arrays import Samples
from rfwarden.datasets.cache import cached_examples
from rfwarden.datasets.labelled import Labelled, find_set, read_labelled
from rfwarden.datasets.splits import identified, partition_rows, refuse_shared
from rfwarden.dsp.bursts import BurstSegment
from rfwarden.dsp.features.downconversion import down_convert, to_baseband
from rfwarden.dsp.features.front_end import BurstFrontEnd, Example, ExampleSet
from rfwarden.dsp.interference import RECORDINGS_EACH, Interferer, periodograms, steady_interferers, whitened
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

_RATE_HZ = 2e6
_WIDTH_HZ = 300e3
_DURATION_S = 1.5e-3

# Each waveform occupies about the bandwidth that it is given. They come in pairs that differ in one detail.
_KNOWN: dict[str, Callable[[float], Waveform]] = {
    "fsk-narrow": lambda hz: Fsk(hz / 1.2, 0.6, 0.5),
    "fsk-wide": lambda hz: Fsk(hz / 1.5, 0.85, 0.5),
    "fsk-barker": lambda hz: Fsk(hz / 1.2, 0.6, 0.5, code=(1, 1, 1, -1, -1, 1, -1)),
    "fsk-four": lambda hz: Fsk(hz / 1.8, 0.4, 0.5, levels=4),
    "psk-two": lambda hz: Linear(hz / 1.3, 2, "root-raised-cosine", 0.5),
    "psk-eight": lambda hz: Linear(hz / 1.3, 8, "root-raised-cosine", 0.5),
    "ook-three": lambda hz: OnOff(hz / 2, ((1, 0, 0), (1, 1, 0)), 1.0),
    "ook-two": lambda hz: OnOff(hz / 2, ((0, 1), (1, 0)), 1.0),
}
_STRANGERS: dict[str, Callable[[float], Waveform]] = {
    "sweep": lambda hz: Sweep(0.9 * hz, 40 / hz),
    "ofdm": lambda hz: Ofdm(hz / 27, 32, 27, 8),
    "fsk-slow": lambda hz: Fsk(hz / 5, 4.0, 1.0),
}
_ALL_LABELS = (*_KNOWN, *_STRANGERS)
LABELS = tuple(_KNOWN)
SENSORS = 10


@dataclass(frozen=True)
class Conditions:
    """How much the devices of one link differ, and how well they are heard."""

    spread: float
    """A device's rate, and its packets' length, lie within this factor of the usual ones."""
    snr_db: tuple[float, float]
    """The range of the SNR in band."""


HARD = Conditions(spread=4.0, snr_db=(0.0, 12.0))
ORDINARY = Conditions(spread=1.1, snr_db=(0.0, 20.0))


@dataclass(frozen=True)
class _Site:
    """The channel and the receiver that all bursts at one site share."""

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


def _site_of(place: Place) -> _Site | None:
    if not isinstance(place, str):
        return None if place is None else _draw_site(place)
    # The FDL paper names these impairments and gives no figures for them. The jammer is 10 dB above the noise.
    bursts = sim.BurstInterference(6.0, 2 * _DURATION_S, 0.05 * _DURATION_S, _RATE_HZ / 4)
    dropouts = sim.Dropouts(2 * _DURATION_S, 0.05 * _DURATION_S)
    channel = sim.Channel((0.0, 1e-6, 2e-6), (0.0, -3.0, -6.0), 0.0, 200.0, dropouts=dropouts, interference=(bursts,))
    if place == "jammed":
        channel = replace(channel, interference=(bursts, sim.BarrageJamming(10.0)))
    return _Site(channel, sim.draw_receiver(np.random.default_rng(2), _RATE_HZ))


def _draw_site(number: int) -> _Site:
    """Draw a site's multipath and receiver. Sites take turns at impulses, a carrier, noise bursts and a neighbour."""
    rng = np.random.default_rng([1, number])
    kinds: tuple[Interference, ...] = (
        sim.ImpulsiveJamming(rng.uniform(14, 18), log_uniform(rng, 1e4, 4e4)),
        sim.BarrageJamming(rng.uniform(-4, 0), 2e3, rng.uniform(-0.3, 0.3) * _WIDTH_HZ),
        sim.BurstInterference(rng.uniform(4, 8), log_uniform(rng, 1e-4, 4e-4), 3e-5, 1.5e6),
        sim.BarrageJamming(rng.uniform(-3, 1), 0.3 * _WIDTH_HZ, rng.choice((-0.4, 0.4)) * _WIDTH_HZ),
    )
    echo = (0.0, rng.uniform(2e-6, 8e-6)), (0.0, rng.uniform(-9, -3))
    channel = sim.Channel(*echo, k_factor=20.0, doppler_hz=20.0, interference=(kinds[number % len(kinds)],))
    return _Site(channel, sim.draw_receiver(rng, _RATE_HZ))


def _simulate_recording(
    label: str, conditions: Conditions, site: _Site | None, rng: np.random.Generator
) -> tuple[Samples, BurstSegment]:
    """Simulate a recording of one burst, and return it with the detector's segment for that burst.

    A recording in which no burst is found is drawn again. Without a site, each has its own channel and receiver.
    """
    while True:
        width_hz, duration_s = (usual * conditions.spread ** rng.uniform(-1, 1) for usual in (_WIDTH_HZ, _DURATION_S))
        waveform, transmitter = (_KNOWN | _STRANGERS)[label](width_hz), Transmitter(ramp_s=rng.uniform(2e-6, 1e-5))
        device = _Device(sim.Packet(0.0, duration_s, 2.44e9, "", waveform, draw_seed(rng), transmitter), label)
        place = site or _Site(sim.draw_channel(rng), sim.draw_receiver(rng, _RATE_HZ))
        snr_db = rng.uniform(*conditions.snr_db)
        samples, truth = sim.single_burst(
            device, rng, _RATE_HZ, snr_db, place.channel, place.receiver, offset_hz=0.0 if site else None, margin_s=1e-3
        )
        stream = Stream([samples], _RATE_HZ)
        found = [segment for detected in stream.segments() for segment in detected if segment.burst.iou(truth) > 0.2]
        if found:
            return samples, max(found, key=lambda segment: segment.burst.iou(truth))


def _seed(part: str, site: Place, conditions: Conditions) -> bytes:
    return hashlib.sha256(repr((part, site, conditions)).encode()).digest()


def _recordings(
    part: str, count: int, site: Place, conditions: Conditions
) -> Iterator[tuple[int, Samples, BurstSegment]]:
    """Yield each recording's label, samples and burst. The labels take turns."""
    labels = LABELS if part == "train" else _ALL_LABELS
    rng, place = np.random.default_rng(list(_seed(part, site, conditions))), _site_of(site)
    for label in islice(cycle(range(len(labels))), count):
        yield label, *_simulate_recording(labels[label], conditions, place, rng)


@cache
def _interferers(count: int, site: int, conditions: Conditions) -> tuple[Interferer, ...]:
    """Return the steady interferers that a site finds in its first `count` training recordings."""
    spectra = [periodograms(samples, _RATE_HZ) for _, samples, _ in _recordings("train", count, site, conditions)]
    by_label = [np.concatenate(spectra[label :: len(LABELS)]) for label in range(min(len(LABELS), count))]
    return tuple(steady_interferers(by_label, _RATE_HZ, 0.0))


@dataclass(frozen=True)
class SimulatedTask:
    """The invented links under some conditions. Each example comes from a recording of its own."""

    context: Context
    conditions: Conditions = HARD
    settings: Settings = Settings()  # noqa: RUF009 (frozen)
    """The settings choose the network, and so the front end."""

    def partitioned(self, count: int, each: int, seed: int = 0, site: Place = None) -> dict[str, ExampleSet]:
        """Return the local data sets of `count` sensors, with about `each` examples in each."""
        pool, label_skew = self.examples("train", count * each, site), self.settings.simulation.label_skew
        partitions = partition_rows(pool.labels, count, np.random.default_rng(seed), label_skew)
        return {name: pool.take(rows) for name, rows in partitions.items()}

    def test(self, site: Place = None, interferers: Sequence[Interferer] = ()) -> ExampleSet:
        """Return test examples of the known links, and of strangers, which have higher label numbers."""
        return self.examples("test", self.context.size(55, 440 if isinstance(site, int) else 4400), site, interferers)

    def examples(self, part: str, count: int, site: Place = None, interferers: Sequence[Interferer] = ()) -> ExampleSet:
        """Return `count` examples, seeded by the part's name, the site and the conditions. "train" has no strangers.

        `interferers` are whitened in the same bursts.
        """
        spec, seed = choose_start(self.settings.network, LABELS).spec, _seed(part, site, self.conditions)

        def make() -> Iterator[tuple[Example, int]]:
            assert isinstance(spec.front_end, BurstFrontEnd)
            self.context.progress("Simulating", 0, 1)
            for label, _, segment in _recordings(part, count, site, self.conditions):
                subband = whitened(down_convert(segment), segment.burst.offset_hz, interferers)
                yield spec.front_end.example(to_baseband(subband)), label

        held_out = np.random.default_rng(list(seed)).random(count) < self.settings.verdict.held_out
        return replace(generated_examples((seed, count, *interferers), spec, make), held_out=held_out)


@dataclass(frozen=True)
class SimulatedRecordings:
    """The `count` training recordings of a numbered site, for its personal model."""

    task: SimulatedTask
    count: int
    site: int

    def interferers(self) -> tuple[Interferer, ...]:
        return _interferers(min(self.count, RECORDINGS_EACH * len(LABELS)), self.site, self.task.conditions)

    def examples(self, interferers: Sequence[Interferer]) -> ExampleSet:
        return self.task.examples("train", self.count, self.site, interferers)


def allowances(sensors: dict[str, ExampleSet], epsilon: float, ledger: Ledger) -> dict[str, Allowance]:
    """Return each sensor's privacy budget, with each example as a privacy unit."""
    return {
        name: Allowance(epsilon, ledger, [Unit(f"{name} {n}", 0, 1) for n in own.unit_of_each])
        for name, own in sensors.items()
    }


@dataclass(frozen=True)
class RecordedTask:
    """Real recordings, split into training and test sets that share no file."""

    context: Context
    folder: Path
    training: list[Labelled]
    tested: list[Labelled]

    @classmethod
    def read(cls, context: Context, folder: Path) -> "RecordedTask":
        if find_set(folder):
            training, tested = read_labelled(folder, Overrides()), read_labelled(folder, Overrides(), part="test")
        else:
            training, tested = (read_labelled(folder / part, Overrides()) for part in ("train", "test"))
            if (folder / "unknown").exists():
                tested += read_labelled(folder / "unknown", Overrides(), "stranger")
        training, tested = identified(training, context.progress), identified(tested, context.progress)
        refuse_shared(tested, training, "training data")
        return cls(context, folder, training, tested)

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(sorted({label for item in self.training for label in item.labels}))

    def partitions(
        self, count: int, spec: ModelSpec, settings: Settings, seed: int, epsilon: float | None, ledger: Ledger
    ) -> Partitions:
        """Partition as `train --sensors` does, except that a private run on too little data is not refused."""
        given = self.folder, {"all": self.training}, count, spec, settings
        if epsilon is None:
            return plain_partitions(*given, seed, user_cache(), self.context.progress)
        return private_partitions(*given, epsilon, ledger, user_cache(), self.context.progress, any_size=True)

    def test(self, spec: ModelSpec) -> ExampleSet:
        """Return the labelled bursts of the test recordings. Strangers have higher label numbers."""
        strangers = sorted({label for item in self.tested for label in item.labels} - set(spec.labels))
        wider = spec.model_copy(update={"labels": (*spec.labels, *strangers)})
        return cached_examples(self.tested, wider, 1, 0, user_cache(), self.context.progress)[1]
