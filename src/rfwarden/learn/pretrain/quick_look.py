"""The quick look's recipe: short simulated scenes go through the real detector, and a perceptron learns their bursts.

A scene holds single packets of unrelated emitters at random times and frequencies, so that they collide and run off the
band and the recording. Wrongly settling a burst costs far more than passing it on, so the threshold is set on held-out
bursts of drones and strangers.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import safetensors.numpy

from rfwarden import simulate as sim
from rfwarden.core.arrays import Floats, Integers, Tensors
from rfwarden.core.atomic import replacing
from rfwarden.core.progress import Progress, silent
from rfwarden.dsp.bursts import Burst, BurstSegment
from rfwarden.dsp.detector import Detector
from rfwarden.dsp.features.downconversion import down_convert, refined, to_baseband
from rfwarden.learn.pretrain.scenes import link_lookalike
from rfwarden.scan.quick_look import FORMAT_VERSION, LABELS, WEIGHTS, extract_features, is_eligible, perceptron
from rfwarden.simulate.choices import draw_seed, log_uniform, pick
from rfwarden.simulate.emitter import draw_keyed_transmitter
from rfwarden.simulate.scene import draw_packet
from rfwarden.simulate.waveforms.fm import Fsk

SCENES = 3000
DRONES = tuple(label for label, kind in sim.LINKS.items() if kind.is_drone)
FRAGMENT = "fragment"
"""The label of a burst that is too small a part of a Wi-Fi or Bluetooth packet to stand for it, or of no packet."""

_SEED = 0x51C4
_RATES_HZ = (
    2.4e6,
    3.2e6,
    4e6,
    5e6,
    8e6,
    10e6,
    10e6,
    15.36e6,
    20e6,
    20e6,
    20e6,
    25e6,
    30.72e6,
    40e6,
    56e6,
    61.44e6,
    100e6,
)
_SCENE_SAMPLES, _SCENE_S = 200_000, (3e-3, 25e-3)
_LONGEST_S = 2.5e-3  # of a packet that is not Wi-Fi or Bluetooth, most of the time: the windows see no more of it
_NEAREST_DRONES = ("spektrum-dsmx", "spektrum-dsmx", "futaba-fasstest", "futaba-fasst", "dji-ocusync", "dji-ocusync")
_HIDDEN = (96, 48)
_STEPS, _BATCH = 5000, 512
_HELD_OUT = 0.15  # of the scenes
_MEASURED = 0.4  # of the harmless bursts; the full path takes as long as simulating them
_LEAST_LOG_ODDS = 2.5
_WRONGLY_SETTLED = 0.002  # of the held-out eligible bursts of other emitters, most of which are hard negatives
_CORRECTION_SCALES = np.array([0.05, 0.15, 1.5], np.float32)  # the usual sizes of the three corrections


@dataclass(frozen=True)
class _OnePacket:
    label: str
    packet: sim.Packet

    def packets(self) -> Iterator[sim.Packet]:
        yield self.packet


def _draw_packet(rng: np.random.Generator) -> tuple[str, sim.Packet]:
    """Draw a packet and its label: Wi-Fi, Bluetooth, a drone link, a stranger or a hard negative."""
    draw = rng.random()
    if draw < 0.52:
        label, mode = pick(rng, (("wifi", None), ("wifi", "ofdm"), ("bluetooth", None), ("bluetooth", None)))
        return label, draw_packet(sim.LINKS[label].draw(rng, mode), rng)
    if draw < 0.78:
        label = pick(rng, (*DRONES, *_NEAREST_DRONES))
        emitter = sim.LINKS[label].draw(rng, "flrc" if label == "expresslrs" and rng.random() < 0.5 else None)
    elif draw < 0.88:
        label = pick(rng, (*sim.STRANGERS, *("generic-packet",) * 6, *("zigbee",) * 4, "noise-source"))
        emitter = sim.KINDS[label].draw(rng)
    elif draw < 0.9:
        label, emitter = "lookalike", link_lookalike(rng)
    else:
        return "lookalike", _gfsk_lookalike(rng)
    packet = draw_packet(emitter, rng)
    return label, packet.cut(pick(rng, (1, 1, 1, 3)) * _LONGEST_S * rng.uniform(0.9, 1))


def _gfsk_lookalike(rng: np.random.Generator) -> sim.Packet:
    """Draw GFSK that misses being Bluetooth by its rate, its deviation or its lack of a header, as toys' radios do."""
    rate_hz, index = pick(
        rng,
        (
            (pick(rng, (1e6, 1e6, 2e6)), rng.uniform(0.28, 0.36)),
            (pick(rng, (1e6, 2e6)), rng.uniform(0.64, 1.1)),
            (pick(rng, (1e6, 2e6)) * log_uniform(rng, 1.035, 1.4) ** pick(rng, (1, -1)), rng.uniform(0.3, 0.6)),
        ),
    )
    preamble = (0,) * int(rng.integers(40)) + (1, -1) * pick(rng, (4, 4, 12, 16))
    waveform = Fsk(rate_hz, index, pick(rng, (0.5, 0.5, 1.0)), preamble=preamble)
    duration_s = log_uniform(rng, 7e-5, 1.5e-3)
    return sim.Packet(0, duration_s, 0, "gfsk", waveform, draw_seed(rng), draw_keyed_transmitter(rng))


def draw_scene(rng: np.random.Generator) -> sim.Scene:
    """Draw a scene at 2.4 to 100 MS/s, in which packets fill 5 to 35% of time and band."""
    rate_hz = pick(rng, _RATES_HZ)
    duration_s = float(np.clip(_SCENE_SAMPLES / rate_hz, *_SCENE_S))
    sources, room, usual_db = [], rng.uniform(0.05, 0.35) * rate_hz * duration_s, rng.uniform(8, 32)
    while room > 0 and len(sources) < 24:
        label, packet = _draw_packet(rng)
        # A wide signal's channel may lie partly outside the band.
        reach_hz = 0.4 * packet.bandwidth_hz if packet.bandwidth_hz > 5e6 and rng.random() < 0.35 else 0.0
        most_hz = (0.45 * rate_hz + reach_hz) if reach_hz else abs(0.47 * rate_hz - 0.4 * packet.bandwidth_hz)
        start_s = rng.uniform(0, max(duration_s - 0.8 * packet.duration_s, 0.2 * duration_s))
        packet = replace(packet, start_s=start_s, frequency_hz=rng.uniform(-most_hz, most_hz) * (rng.random() > 0.06))
        snr_db = max(rng.normal(usual_db, 7), rng.uniform(0, 6))
        sources.append(sim.Source(_OnePacket(label, packet), snr_db, sim.draw_channel(rng)))
        room -= min(packet.bandwidth_hz, rate_hz) * packet.duration_s
    receiver = sim.draw_receiver(rng, rate_hz) if rng.random() < 0.8 else sim.Receiver()
    return sim.Scene(rate_hz, 0.0, duration_s, tuple(sources), receiver, draw_seed(rng))


def labelled_segments(scene: sim.Scene) -> list[tuple[BurstSegment, sim.Truth]]:
    """Return what the detector finds in the scene, each with the packet that it stands for."""
    detector, truths = Detector(scene.sample_rate_hz), scene.truth()
    segments = detector.feed(scene.samples()) + detector.finish()
    return [(segment, _source(segment.burst, truths)) for segment in segments if truths]


def _source(burst: Burst, truths: Sequence[sim.Truth]) -> sim.Truth:
    """Return the packet that the box fits best. One that is not harmless counts double, so that a merger is its."""
    truth = max(truths, key=lambda each: burst.iou(each) * (1 if each.label in LABELS else 2))
    area = burst.duration_s * burst.bandwidth_hz
    if truth.label in LABELS:
        inside = burst.overlap(truth) > 0.6 * area and burst.bandwidth_hz > 0.35 * truth.bandwidth_hz
        return truth if inside or burst.iou(truth) > 0.25 else replace(truth, label=FRAGMENT)
    return truth if burst.overlap(truth) > 0.1 * area else replace(truth, label=FRAGMENT)


def simulate_examples(scenes: range, progress: Progress = silent) -> tuple[Floats, Integers, Floats]:
    """Return the features of these scenes' eligible bursts, their classes, and their corrections or else NaN."""
    features, classes, corrections = [], [], []
    for done, number in enumerate(scenes):
        progress("Simulating", done, len(scenes))
        rng, segments = np.random.default_rng([_SEED, number]), []
        for segment, truth in labelled_segments(draw_scene(rng)):
            harmless = truth.label in LABELS
            # A collision may leave any stretch of a drone's packet, and that must not be settled either.
            for each in filter(is_eligible, (segment, *(_cropped(segment, rng) for _ in range(0 if harmless else 2)))):
                segments.append(each)
                classes.append(LABELS.index(truth.label) if harmless else len(LABELS) + (truth.label == FRAGMENT))
                corrections.append(_corrections(each) if harmless and rng.random() < _MEASURED else (math.nan,) * 3)
        features.append(extract_features(segments))
    return np.concatenate(features), np.array(classes), np.array(corrections, np.float32)


def _cropped(segment: BurstSegment, rng: np.random.Generator) -> BurstSegment:
    """Return a stretch of the segment, as if a collision, or the recording's end, had taken the rest."""
    count = round(len(segment.samples) * rng.uniform(0.2, 1))
    first = int(rng.integers(len(segment.samples) - count + 1))
    segment = replace(segment, samples=segment.samples[first : first + count])
    if rng.random() < 0.5:
        return segment
    burst = replace(segment.burst, duration_s=count / segment.sample_rate_hz)
    return replace(segment, burst=burst, context=replace(segment.context, cut_short=True))


def _corrections(segment: BurstSegment) -> tuple[float, float, float]:
    """Return what the full path changes in the box: the centre in widths, the logarithm of the width, and the SNR."""
    box = segment.burst
    full = refined(box, to_baseband(down_convert(segment)), segment.sample_rate_hz)
    shift = (full.offset_hz - box.offset_hz) / box.bandwidth_hz
    return shift, math.log(full.bandwidth_hz / box.bandwidth_hz), full.snr_db - box.snr_db


def train(features: Floats, classes: Integers, corrections: Floats, steps: int = _STEPS) -> Tensors:
    """Return the tensors of a weights file. The last examples are held out, and set the threshold."""
    import torch  # here, as the benchmark uses this module's scenes without it

    kept = round(len(features) * (1 - _HELD_OUT))
    centre, scale = features[:kept].mean(axis=0), features[:kept].std(axis=0) + np.float32(1e-3)
    inputs = torch.from_numpy((features[:kept] - centre) / scale)
    # Each label is a logistic output of its own, so that its log-odds are against everything else.
    targets = torch.from_numpy(classes[:kept, None] == np.arange(len(LABELS))).float()
    weights = torch.from_numpy(np.where(classes[:kept, None] > len(LABELS), 0.1, 1.0)).float()
    wanted = torch.from_numpy(corrections[:kept] / _CORRECTION_SCALES)
    sizes, nn = (features.shape[1], *_HIDDEN, len(LABELS) + len(_CORRECTION_SCALES)), torch.nn
    with torch.random.fork_rng():
        torch.manual_seed(_SEED)
        layers = [nn.Linear(*sizes[at : at + 2]) for at in range(3)]
        network = nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])
        optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.2, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=steps)
        for _ in range(steps):
            rows = torch.randint(kept, (_BATCH,))
            # Noise keeps it from leaning on details that real radios do not share with the simulator.
            outputs = network(inputs[rows] + 0.15 * torch.randn(_BATCH, sizes[0]))
            logits, estimates = outputs[:, : len(LABELS)], outputs[:, len(LABELS) :]
            measured = ~wanted[rows, 0].isnan()
            loss = nn.functional.binary_cross_entropy_with_logits(logits, targets[rows], weights[rows])
            errors = nn.functional.smooth_l1_loss(
                estimates[measured], wanted[rows][measured], reduction="sum", beta=0.3
            )
            optimiser.zero_grad()
            (loss + 0.1 * errors / _BATCH).backward()
            optimiser.step()
            schedule.step()

    tensors = {"version": np.array(FORMAT_VERSION)}
    for at, layer in enumerate(layers):
        tensors[f"weight{at}"], tensors[f"bias{at}"] = layer.weight.detach().numpy(), layer.bias.detach().numpy()
    # The scales of the inputs and outputs, and the threshold, are folded into the layers.
    tensors["weight0"] /= scale
    tensors["bias0"] -= tensors["weight0"] @ centre
    tensors["weight2"][len(LABELS) :] *= _CORRECTION_SCALES[:, None]
    tensors["bias2"][len(LABELS) :] *= _CORRECTION_SCALES
    others = perceptron(tensors, features[kept:][classes[kept:] == len(LABELS)])[:, : len(LABELS)]
    tensors["bias2"][: len(LABELS)] -= np.quantile(others, 1 - _WRONGLY_SETTLED / 2, axis=0).clip(_LEAST_LOG_ODDS)
    return tensors


def rebuild_quick_look(folder: Path, progress: Progress = silent, scenes: int = SCENES) -> Path:
    """Simulate, train and write the quick look's weights, and return their path. It takes a few minutes of one core."""
    tensors = train(*simulate_examples(range(scenes), progress), steps=max(_STEPS * scenes // SCENES, 100))
    with replacing(folder / WEIGHTS.name) as file:
        file.write(safetensors.numpy.save(tensors))
    return folder / WEIGHTS.name
