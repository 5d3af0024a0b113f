"""The quick look's recipe: short simulated scenes go through the real detector, and a perceptron learns their bursts.

A scene holds packets of unrelated emitters at random times and frequencies, so that they collide and run off the band
and the recording. A burst is settled where the odds of its label exceed that label's cost ratio (Bayes' decision rule).
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from operator import itemgetter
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
from rfwarden.scan.quick_look import FORMAT_VERSION, LABELS, WEIGHTS, extract_features, is_eligible
from rfwarden.simulate.baseband import tone
from rfwarden.simulate.choices import draw_seed, log_uniform, pick
from rfwarden.simulate.emitter import draw_keyed_transmitter
from rfwarden.simulate.links.wifi import WifiNetwork
from rfwarden.simulate.scene import draw_packet
from rfwarden.simulate.waveforms.fm import Fsk

SCENES = 3000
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
_SHORTEST_JOINED_S = 4e-4
_LEAST_FIT = 0.3  # intersection over union
_HIDDEN = (64, 48)
_STEPS, _BATCH = 14_000, 256
_INPUT_NOISE = 0.4  # standard deviations; it keeps the perceptron from leaning on details of the simulator
# The cost of wrongly giving each label over that of passing its burst on. Tuned on held-out simulated scenes.
_COST_RATIOS = (15.0, 100.0)
_CORRECTION_SCALES = np.array([0.05, 0.15, 1.5], np.float32)  # the usual sizes of the three corrections


@dataclass(frozen=True)
class _Sent:
    label: str
    sent: Sequence[sim.Packet]

    def packets(self) -> Iterator[sim.Packet]:
        return iter(self.sent)


def _draw_packets(rng: np.random.Generator) -> tuple[str, list[sim.Packet]]:
    """Draw a label and its packets: Wi-Fi, Bluetooth, a drone link, a stranger or a hard negative."""
    draw = rng.random()
    if draw < 0.1:  # a busy network, whose frames the detector may join
        network = sim.LINKS["wifi"].build(rng, "wifi", pick(rng, ("ofdm", "ofdm", "ofdm", "dsss", "cck")))
        assert isinstance(network, WifiNetwork)
        frames = replace(network, mean_idle_s=log_uniform(rng, 1e-5, 2e-4)).packets()
        return "wifi", list(islice(frames, int(rng.integers(2, 8))))
    if draw < 0.5:
        label, mode = pick(rng, (("wifi", None), ("wifi", "ofdm"), *(("bluetooth", None),) * 2, ("bluetooth", "le-1m")))
        return label, [draw_packet(sim.LINKS[label].draw(rng, mode), rng)]
    if draw < 0.78:
        label = pick(rng, (*sim.DRONE_LINKS, *_NEAREST_DRONES))
        emitter = sim.LINKS[label].draw(rng, "flrc" if label == "expresslrs" and rng.random() < 0.5 else None)
    elif draw < 0.87:
        label = pick(rng, (*sim.STRANGERS, *("generic-packet",) * 6, *("zigbee",) * 4, "noise-source"))
        emitter = sim.KINDS[label].draw(rng)
    elif draw < 0.89:
        label, emitter = "lookalike", link_lookalike(rng)
    else:
        return "lookalike", [_gfsk_lookalike(rng)]
    packet = draw_packet(emitter, rng)
    return label, [packet.cut(pick(rng, (1, 1, 1, 3)) * _LONGEST_S * rng.uniform(0.9, 1))]


def _gfsk_lookalike(rng: np.random.Generator) -> sim.Packet:
    """Draw GFSK that misses being Bluetooth by its rate, its deviation or its lack of a header, as toys and GSM do."""
    rate_hz, index = pick(
        rng,
        (
            (pick(rng, (1e6, 1e6, 2e6)), rng.uniform(0.28, 0.36)),
            (pick(rng, (1e6, 2e6)), rng.uniform(0.64, 1.1)),
            (pick(rng, (1e6, 2e6)) * log_uniform(rng, 1.035, 1.4) ** pick(rng, (1, -1)), rng.uniform(0.3, 0.6)),
            (log_uniform(rng, 2e5, 7.5e5), pick(rng, (0.5, rng.uniform(0.3, 1.4)))),
        ),
    )
    preamble = (0,) * int(rng.integers(40)) + (1, -1) * pick(rng, (4, 4, 12, 16))
    waveform = Fsk(rate_hz, index, pick(rng, (0.3, 0.5, 0.5, 0.5, 1.0)), preamble=preamble)
    duration_s = log_uniform(rng, 7e-5, 1.5e-3)
    return sim.Packet(0, duration_s, 0, "gfsk", waveform, draw_seed(rng), draw_keyed_transmitter(rng))


def draw_scene(rng: np.random.Generator) -> sim.Scene:
    """Draw a scene at 2.4 to 100 MS/s, in which packets fill 5 to 30% of time and band."""
    rate_hz = pick(rng, _RATES_HZ)
    duration_s = float(np.clip(_SCENE_SAMPLES / rate_hz, *_SCENE_S))
    sources: list[sim.Source] = []
    room, usual_db = rng.uniform(0.05, 0.3) * rate_hz * duration_s, rng.uniform(8, 32)
    while room > 0 and len(sources) < 24:
        label, packets = _draw_packets(rng)
        packet, span_s = packets[0], packets[-1].end_s - packets[0].start_s
        # A wide signal's channel may lie partly outside the band.
        reach_hz = 0.4 * packet.bandwidth_hz if packet.bandwidth_hz > 5e6 and rng.random() < 0.35 else 0.0
        most_hz = (0.45 * rate_hz + reach_hz) if reach_hz else abs(0.47 * rate_hz - 0.4 * packet.bandwidth_hz)
        start_s = rng.uniform(0, max(duration_s - 0.9 * span_s, 0.2 * duration_s)) - packet.start_s
        offset_hz = rng.uniform(-most_hz, most_hz) * (rng.random() > 0.06)
        sent = [replace(each, start_s=max(each.start_s + start_s, 0), frequency_hz=offset_hz) for each in packets]
        snr_db = max(rng.normal(usual_db, 7), rng.uniform(0, 6))
        sources.append(sim.Source(_Sent(label, sent), snr_db, sim.draw_channel(rng)))
        room -= min(packet.bandwidth_hz, rate_hz) * span_s
    receiver = sim.draw_receiver(rng, rate_hz) if rng.random() < 0.8 else sim.Receiver()
    return sim.Scene(rate_hz, 0.0, duration_s, tuple(sources), receiver, draw_seed(rng))


def labelled_segments(scene: sim.Scene) -> list[tuple[BurstSegment, sim.Truth]]:
    """Return what the detector finds in the scene, each with the packet that it stands for."""
    detector, truths = Detector(scene.sample_rate_hz), scene.truth()
    segments = detector.feed(scene.samples()) + detector.finish()
    return [(segment, _source(segment.burst, truths)) for segment in segments if truths]


def _source(burst: Burst, truths: Sequence[sim.Truth]) -> sim.Truth:
    """Return the packet that the box fits best or, if it fits none, the one that puts the most energy into it.

    The fit of a packet that is not harmless counts double, so that a box which joins it to a harmless one is its own.
    """
    touching = [each for each in truths if each.start_s < burst.end_s and burst.overlap(each)]
    if not touching:
        return replace(truths[0], label=FRAGMENT)
    fit, truth = max(
        ((burst.iou(each) * (1 if each.label in LABELS else 2), each) for each in touching), key=itemgetter(0)
    )
    if fit > _LEAST_FIT:
        return truth
    truth = max(touching, key=lambda each: energy_in(burst, each))
    covered = sum(burst.overlap(each) for each in touching if each.label == truth.label)
    is_fair = covered > 0.5 * burst.duration_s * burst.bandwidth_hz and burst.bandwidth_hz > 0.35 * truth.bandwidth_hz
    return truth if is_fair or truth.label not in LABELS else replace(truth, label=FRAGMENT)


def energy_in(box: Burst, packet: Burst) -> float:
    """Return the packet's energy inside the box, over the noise's spectral density."""
    return box.overlap(packet) * 10 ** (packet.snr_db / 10)


def simulate_examples(scenes: range, progress: Progress = silent) -> tuple[Floats, Integers, Floats]:
    """Return the features of these scenes' eligible bursts, their classes, and their corrections or else NaN."""
    features, classes, wanted = [], [], []
    for done, number in enumerate(scenes):
        progress("Simulating", done, len(scenes))
        rng, segments = np.random.default_rng([_SEED, number]), []
        found = labelled_segments(draw_scene(rng))
        frames = [segment for segment, truth in found if truth.label == "wifi" and is_eligible(segment)]
        for segment, truth in found:
            if truth.label == FRAGMENT:  # either answer is harmless
                continue
            harmless = truth.label in LABELS
            # A collision may leave any stretch of a packet, and a drone's must not be settled either.
            variants = [segment, _shifted(segment, rng), _cropped(_shifted(segment, rng), rng)]
            if frames and not harmless and _may_join_wifi(segment):
                variants += [_joined(segment, pick(rng, frames), rng) for _ in range(3)]
            for each in filter(is_eligible, variants):
                segments.append(each)
                classes.append(LABELS.index(truth.label) if harmless else len(LABELS))
                wanted.append(corrections(each.burst, each) if harmless and each is segment else (math.nan,) * 3)
        features.append(extract_features(segments))
    return np.concatenate(features), np.array(classes), np.array(wanted, np.float32)


def _shifted(segment: BurstSegment, rng: np.random.Generator) -> BurstSegment:
    """Return the segment with a slightly different box and a later start, so that its windows hold other samples."""
    box, late = segment.burst, int(rng.uniform(0, 6e-6) * segment.sample_rate_hz)
    offset_hz, width_hz = (
        box.offset_hz + rng.normal(0, 0.05) * box.bandwidth_hz,
        box.bandwidth_hz * rng.uniform(0.8, 1.25),
    )
    burst = replace(box, offset_hz=offset_hz, bandwidth_hz=width_hz, snr_db=box.snr_db + rng.normal(0, 1.5))
    return replace(segment, burst=burst, samples=segment.samples[late:])


def _cropped(segment: BurstSegment, rng: np.random.Generator) -> BurstSegment:
    """Return a stretch of the segment, as if a collision, or the recording's end, had taken the rest."""
    count = round(len(segment.samples) * rng.uniform(0.2, 1))
    first = int(rng.integers(len(segment.samples) - count + 1))
    segment = replace(segment, samples=segment.samples[first : first + count])
    if rng.random() < 0.5:
        return segment
    burst = replace(segment.burst, duration_s=count / segment.sample_rate_hz)
    return replace(segment, burst=burst, context=replace(segment.context, cut_short=True))


def _may_join_wifi(segment: BurstSegment) -> bool:
    """Return whether it is about as wide as Wi-Fi is at this rate, and as long as a drone's packet."""
    rate_hz = segment.sample_rate_hz
    return segment.burst.bandwidth_hz > min(5e6, rate_hz / 2) and len(segment.samples) > _SHORTEST_JOINED_S * rate_hz


def _joined(segment: BurstSegment, frame: BurstSegment, rng: np.random.Generator) -> BurstSegment:
    """Return the segment with a Wi-Fi frame before or after it, on its channel and at about its level, in one box."""
    box, rate_hz, wifi = segment.burst, segment.sample_rate_hz, frame.samples[: len(segment.samples)]
    turn = tone((box.offset_hz - frame.burst.offset_hz) / rate_hz, len(wifi))
    wifi = wifi * turn * 10 ** ((box.snr_db - frame.burst.snr_db + rng.normal(0, 2)) / 20)
    samples = np.concatenate((wifi, segment.samples) if rng.random() < 0.8 else (segment.samples, wifi))
    width_hz = pick(rng, (box, frame.burst)).bandwidth_hz
    return replace(
        segment, samples=samples, burst=replace(box, duration_s=len(samples) / rate_hz, bandwidth_hz=width_hz)
    )


def corrections(box: Burst, segment: BurstSegment) -> tuple[float, float, float]:
    """Return the full path's measurement less a box: the centre in widths, the logarithm of the width, and the SNR."""
    full = refined(segment.burst, to_baseband(down_convert(segment)), segment.sample_rate_hz)
    shift = (full.offset_hz - box.offset_hz) / box.bandwidth_hz
    return shift, math.log(full.bandwidth_hz / box.bandwidth_hz), full.snr_db - box.snr_db


def train(features: Floats, classes: Integers, corrected: Floats, steps: int = _STEPS) -> Tensors:
    """Return the tensors of a weights file, from what `simulate_examples` gives."""
    import torch  # here, as the benchmark uses this module's scenes without it

    centre, scale = features.mean(axis=0), features.std(axis=0) + np.float32(1e-3)
    inputs, wanted = torch.from_numpy((features - centre) / scale), torch.from_numpy(corrected / _CORRECTION_SCALES)
    # Each label is a logistic output of its own, so that its log-odds are against everything else.
    targets = torch.from_numpy(classes[:, None] == np.arange(len(LABELS))).float()
    # Wi-Fi's marks are small beside a narrow signal's, so the noise follows their own spread.
    noise = _INPUT_NOISE * inputs[torch.from_numpy(classes == LABELS.index("wifi"))].std(dim=0).clamp(max=1)
    sizes, nn = (features.shape[1], *_HIDDEN, len(LABELS) + len(_CORRECTION_SCALES)), torch.nn
    with torch.random.fork_rng():
        torch.manual_seed(_SEED)
        layers = [nn.Linear(sizes[at], sizes[at + 1]) for at in range(3)]
        network = nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])
        optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=steps)
        for _ in range(steps):
            rows = torch.randint(len(inputs), (_BATCH,))
            outputs = network(inputs[rows] + noise * torch.randn(_BATCH, sizes[0]))
            logits, estimates = outputs[:, : len(LABELS)], outputs[:, len(LABELS) :]
            measured = ~wanted[rows, 0].isnan()
            loss = nn.functional.binary_cross_entropy_with_logits(logits, targets[rows])
            errors = nn.functional.smooth_l1_loss(
                estimates[measured], wanted[rows][measured], reduction="sum", beta=0.3
            )
            optimiser.zero_grad()
            torch.autograd.backward(loss + 0.1 * errors / _BATCH)
            optimiser.step()
            schedule.step()

    tensors = {"version": np.array(FORMAT_VERSION)}
    for at, layer in enumerate(layers):
        tensors[f"weight{at}"], tensors[f"bias{at}"] = layer.weight.detach().numpy(), layer.bias.detach().numpy()
    # The scales of the inputs and outputs, and the cost ratios, are folded into the layers.
    tensors["weight0"] /= scale
    tensors["bias0"] -= tensors["weight0"] @ centre
    tensors["weight2"][len(LABELS) :] *= _CORRECTION_SCALES[:, None]
    tensors["bias2"][len(LABELS) :] *= _CORRECTION_SCALES
    tensors["bias2"][: len(LABELS)] -= np.log(_COST_RATIOS)
    return tensors


def rebuild_quick_look(folder: Path, progress: Progress = silent, scenes: int = SCENES) -> Path:
    """Simulate, train and write the quick look's weights, and return their path. It takes a few minutes of one core."""
    tensors = train(*simulate_examples(range(scenes), progress), steps=max(_STEPS * scenes // SCENES, 300))
    with replacing(folder / WEIGHTS.name) as file:
        file.write(safetensors.numpy.save(tensors))
    return folder / WEIGHTS.name
