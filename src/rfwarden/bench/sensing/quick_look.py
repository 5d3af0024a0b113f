"""What the quick look settles, rightly and wrongly, and what it costs. The scenes are its recipe's, on other seeds."""

import time
from collections import Counter, defaultdict

import numpy as np
from scipy import fft, special

from rfwarden.bench.definition import Context, Result
from rfwarden.dsp.bursts import Burst
from rfwarden.learn.pretrain.quick_look import FRAGMENT, corrections, draw_scene, energy_in, labelled_segments
from rfwarden.model.file import open_model
from rfwarden.model.recogniser import Recogniser
from rfwarden.scan.inference import extract_features
from rfwarden.scan.quick_look import LABELS, QuickLook, is_eligible
from rfwarden.simulate import DRONE_LINKS, Truth
from rfwarden.simulate.baseband import gaussian_noise

_SEED = 17  # the cost ratios were tuned on other seeds
_CLEAR_DB, _CLEAR_FIT = 10.0, 0.5  # a clear burst's least SNR, and its box's least intersection over union
_FAR_WIDER = 3.0
_COST_RATES_HZ = (2.4e6, 10e6, 20e6, 56e6, 100e6)


def quick_look(context: Context) -> Result:
    """Measure the share settled of each emitter, the agreement with the full path, and the time for a burst."""
    look, scenes = QuickLook(), context.size(25, 2000)
    every, clear = defaultdict[str, list[bool]](list), defaultdict[str, list[bool]](list)
    errors: dict[str, list[np.ndarray]] = {label: [] for label in LABELS}
    recogniser, named = Recogniser(open_model("drones")), Counter[str]()
    costs_s = defaultdict[float, list[float]](list)
    for number in range(scenes):
        context.progress("Scenes", number, scenes)
        scene = draw_scene(np.random.default_rng([_SEED, number]))
        found, truths = labelled_segments(scene), scene.truth()
        segments, began_s = [segment for segment, _ in found], time.thread_time()
        results = look.settle(segments)
        if eligible := sum(map(is_eligible, segments)):
            costs_s[scene.sample_rate_hz].append((time.thread_time() - began_s) / eligible)
        for (segment, truth), settled in zip(found, results, strict=True):
            box, harmless = segment.burst, truth.label in LABELS
            counts = settled is not None and (settled.label == truth.label or not harmless)
            rows = _rows(truth, box, truths)
            for row in rows:
                every[row].append(counts)
                clear[row] += [counts] * (box.snr_db >= _CLEAR_DB and box.iou(truth) >= _CLEAR_FIT)
            if settled and truth.label in DRONE_LINKS:
                features = extract_features([segment], recogniser).member_features
                named.update(rows * any(each.label in DRONE_LINKS for each in recogniser.joint_verdicts(features)))
            if settled and counts and harmless and number % 4 == 0:
                errors[truth.label].append(np.abs(corrections(settled.burst, segment)))
    shares = {
        row: {"all": _share(every[row]), "clear": _share(clear[row]), "named": named[row]} for row in sorted(every)
    }
    return {
        "scenes": scenes,
        "harmless": {row: each for row, each in shares.items() if row.split(",")[0] in (*LABELS, FRAGMENT)},
        "others": {row: each for row, each in shares.items() if row.split(",")[0] not in (*LABELS, FRAGMENT)},
        "agreement": {label: _agreement(np.array(each)) for label, each in errors.items() if each},
        "cost": {
            f"{rate_hz / 1e6:g} MS/s": {"burst_us": 1e6 * float(np.median(costs_s[rate_hz]))}
            for rate_hz in _COST_RATES_HZ
            if costs_s[rate_hz]
        },
        "bare_fft_ns_per_sample": _bare_fft_ns(),
    }


def _rows(truth: Truth, box: Burst, truths: list[Truth]) -> tuple[str, ...]:
    """Return the rows of the tables that a burst counts in.

    A box is shared if Wi-Fi and Bluetooth put more energy into it than its own packet does, or if it holds them and is
    far wider than that packet. Settling it may be right, so it has a row of its own.
    """
    if truth.label in LABELS:
        return truth.label, f"{truth.label}, {truth.mode}"
    if truth.label == FRAGMENT:
        return (FRAGMENT,)
    harmless = sum(energy_in(box, each) for each in truths if each.label in LABELS)
    is_shared = harmless > energy_in(box, truth) * (box.bandwidth_hz < _FAR_WIDER * truth.bandwidth_hz)
    if truth.label in DRONE_LINKS:
        return ("drones, in a shared box",) if is_shared else ("drones", f"drones, {truth.label}")
    if is_shared:
        return ("others, in a shared box",)
    return (f"others, {truth.label if truth.label in ('zigbee', 'lookalike') else 'strangers'}",)


def _share(settled: list[bool]) -> Result:
    """Return the count, the share and its one-sided 95% Clopper-Pearson bound from above."""
    bursts, hits = len(settled), sum(settled)
    upper = float(special.betaincinv(hits + 1, bursts - hits, 0.95)) if hits < bursts else 1.0
    return {"bursts": bursts, "settled": hits, "share": hits / bursts if bursts else None, "upper": upper}


def _agreement(errors: np.ndarray) -> Result:
    centre, width, snr_db = np.quantile(errors, 0.9, axis=0).tolist()
    return {"centre_widths": centre, "width_factor": float(np.exp(width)), "snr_db": snr_db}


def _bare_fft_ns() -> float:
    """Return the time for each sample of a 1,024-point FFT, which shows how busy the machine was."""
    frames, began_s = gaussian_noise(np.random.default_rng(0), 1 << 15).reshape(-1, 1024), time.thread_time()
    for _ in range(100):
        fft.fft(frames)
    return 1e9 * (time.thread_time() - began_s) / (100 * frames.size)
