"""The detector's false alarms in noise, its probability of detection, and its fragments. The data is simulated."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, product

import numpy as np

from rfwarden.bench.definition import Context, Result
from rfwarden.bench.sensing.scenes import named_scene, recorded
from rfwarden.dsp.bursts import Burst
from rfwarden.model.recogniser import bundled_recogniser
from rfwarden.scan.pipeline import Stream, scan_recording
from rfwarden.simulate.baseband import band_noise, gaussian_noise, tilted

_RATES_HZ = (250e3, 2.4e6, 56e6)
_BLOCK = 1 << 20
_LEAST_IOU = 0.5
_LEAST_PIECE_S = 0.01  # of a continuous signal; longer than any packet, so that a fragment is no piece
_STRONG_DB = 10


def false_alarms(context: Context) -> Result:
    """Count bursts in long and in 1 ms recordings of noise, flat and sloped by 6 dB, with a DC spike 6 dB over it."""
    rng = np.random.default_rng(1)
    cases = list(product(_RATES_HZ, (0, 6)))
    blocks, shorts = context.size(1, 160), context.size(2, 1000)
    long_bursts = short_bursts = short_samples = 0
    for done, (rate_hz, slope_db) in enumerate(cases):
        noise = (tilted(gaussian_noise(rng, _BLOCK), slope_db) + 2 for _ in range(blocks))
        long_bursts += sum(map(len, Stream(noise, rate_hz).segments()))
        for _ in range(shorts):
            short = tilted(gaussian_noise(rng, round(rate_hz / 1000)), slope_db) + 2
            short_bursts += sum(map(len, Stream([short], rate_hz).segments()))
            short_samples += len(short)
        context.progress("Noise", done + 1, len(cases))
    return {
        "streams": {"samples": len(cases) * blocks * _BLOCK, "bursts": long_bursts},
        "millisecond_recordings": {"samples": short_samples, "bursts": short_bursts},
    }


def sensitivity(context: Context) -> Result:
    """Measure the share found of bursts at -3 dB in band with a time-bandwidth product of 1,000, by rate and width."""
    rng = np.random.default_rng(2)
    cases = list(product(_RATES_HZ, (0.002, 0.004, 0.01, 0.03, 0.1, 0.3, 0.6, 0.9)))
    trials = context.size(1, 50)
    found: Result = {}
    for done, (rate_hz, width) in enumerate(cases):
        length, hits = round(1000 / width), 0
        for _ in range(trials):
            samples = gaussian_noise(rng, max(5 * length, 100_000))
            start, offset = int(rng.integers(len(samples) - length)), rng.uniform(-0.48, 0.48) * (1 - width)
            samples[start : start + length] += band_noise(rng, length, width, offset) * (width * 10**-0.3) ** 0.5
            truth = Burst(start / rate_hz, length / rate_hz, offset * rate_hz, width * rate_hz, -3)
            segments = chain.from_iterable(Stream([samples], rate_hz).segments())
            hits += any(each.burst.iou(truth) > 0.1 for each in segments)
        found.setdefault(f"{rate_hz:.0f}", {})[str(width)] = hits / trials
        context.progress("Faint bursts", done + 1, len(cases))
    return {"trials_each": trials, "found": found}


def whole_signals(context: Context) -> Result:
    """Measure the share of a scan's bursts that match nothing that was sent, and the recall of strong packets."""
    recogniser, duration_s, scenes = bundled_recogniser(), context.size(40, 500) / 1000, {}
    for name, seeds in (("crowded", context.size(1, 4)), ("dense", context.size(1, 2))):
        counts = Counter[str]()
        for seed in range(1, 1 + seeds):
            scene = named_scene(name, duration_s, seed)
            found = [each.burst for each in scan_recording(recorded(context, scene), recogniser)]
            counts.update(count_matches(found, scene.truth(), duration_s))
            context.progress(name, seed, seeds)
        scenes[name] = {"seeds": seeds, **counts} | {
            "unmatched_share": counts["unmatched"] / max(counts["bursts"], 1),
            "recall": counts["packets_found"] / counts["packets"],
            "recall_of_clear": counts["clear_packets_found"] / counts["clear_packets"],
        }
    return {"scenes": scenes}


def count_matches(found: Sequence[Burst], sent: Sequence[Burst], duration_s: float) -> dict[str, int]:
    """Match bursts with the ground truth, in which a signal that fills `duration_s` is continuous.

    A packet takes the one free burst with the highest IoU, if that is at least 0.5. A piece of a continuous signal
    lasts at least 10 ms, and has that IoU with the signal in its own time. Packets count from an SNR of 10 dB. A clear
    one also has an SINR of 10 dB, with the energy of all else that lies in its box as the interference.
    """
    free, counts = dict(enumerate(found)), Counter(packets=0, packets_found=0, clear_packets=0, clear_packets_found=0)
    for truth in sent:
        if truth.duration_s > 0.99 * duration_s:
            for number, burst in list(free.items()):
                piece = replace(truth, start_s=burst.start_s, duration_s=burst.duration_s)
                if burst.duration_s >= _LEAST_PIECE_S and burst.iou(piece) >= _LEAST_IOU:
                    del free[number]
            continue
        iou, number = max(((truth.iou(free[each]), each) for each in _during(truth, free)), default=(0, 0))
        if is_found := iou >= _LEAST_IOU:
            del free[number]
        others = (sent[each] for each in _during(truth, dict(enumerate(sent))) if sent[each] is not truth)
        interference = sum(truth.overlap(other) * 10 ** (other.snr_db / 10) for other in others)
        sinr_db = 10 * np.log10(truth.energy / (truth.duration_s * truth.bandwidth_hz + interference))
        for key, level_db in (("packets", truth.snr_db), ("clear_packets", sinr_db)):
            if level_db >= _STRONG_DB:
                counts.update({key: 1, f"{key}_found": is_found})
    return {"bursts": len(found), "unmatched": len(free), **counts}


def _during(truth: Burst, bursts: dict[int, Burst]) -> list[int]:
    start_s, end_s = truth.start_s, truth.end_s
    return [number for number, each in bursts.items() if each.start_s < end_s and each.end_s > start_s]
