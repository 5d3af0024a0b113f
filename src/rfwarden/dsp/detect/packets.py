"""What is measured on a box once it is known to be a burst: its packets, and its stretch that is free of collisions."""

import numpy as np

from rfwarden.core.arrays import Floats, Integers
from rfwarden.dsp.compiled import kernel
from rfwarden.dsp.detect.boxes import gap_frames
from rfwarden.dsp.detect.cfar import Candidates
from rfwarden.dsp.detect.config import DetectorConfig
from rfwarden.dsp.detect.spectrogram import ENVELOPE_SAMPLES

PACKET = np.dtype(
    [
        *((name, np.int64) for name in ("candidate", "first", "last", "clean_first", "clean_last", "neighbours")),
        ("interference", np.float64),  # across its band in the clean stretch, over the noise
    ]
)
_HARMFUL = 0.05  # of a burst's power
_CLEAN_SHARE = 0.2  # of a burst's time, the least that is worth measuring on
_NEAR_FRAMES = 16
_SURE = 5.0  # standard deviations
_SILENT = 0.4  # of a burst's power, below which the envelope shows a silence


@kernel
def find_packets(
    found: Candidates, wanted: Integers, envelope: Floats, noise: Floats, frame_s: float, config: DetectorConfig
) -> np.ndarray:
    """Return the packets of the `wanted` candidates, in samples. `noise` (bins,) is the floor's power in a cell."""
    size, packets, count = len(noise), np.zeros(2 * len(wanted) + 1, PACKET), 0
    for index in wanted:
        box = found[index]
        bins = box["high"] - box["low"]
        power = (box["level"] - 1) * noise[(box["low"] + box["high"]) // 2 % size] * bins / size
        edges = [round((box["start"] + box["lead"]) * size)]
        gap = gap_frames(float(bins), frame_s, config)
        if gap < 2 and not box["continuous"]:
            edges += _silences(envelope.ravel(), edges[0], box["stop"] * size, gap * size, bins / size, power)
        edges.append(round((box["stop"] - box["lag"]) * size))
        for first, last in zip(edges[::2], edges[1::2]):  # noqa: B905
            if last - first < ENVELOPE_SAMPLES:
                continue
            if count == len(packets):
                packets = np.concatenate((packets, packets))
            packets[count]["candidate"], packets[count]["first"], packets[count]["last"] = index, first, last
            _find_clean_stretch(packets[count], found, size)
            count += 1
    return packets[:count]


@kernel
def _silences(envelope: Floats, first: int, last: int, gap: float, share: float, power: float) -> list[int]:
    """Return the first and last sample, in turn, of each silence of `gap` samples in a burst of this `power`.

    That can be far shorter than a frame, as before a Wi-Fi acknowledgement. It shows as a dip of the whole band's
    envelope below its level on both sides. The burst fills `share` of the band.
    """
    start, stop, span = first // ENVELOPE_SAMPLES, last // ENVELOPE_SAMPLES, max(int(1.5 * gap) // ENVELOPE_SAMPLES, 1)
    total = np.zeros(max(stop - start + 1, 1))
    for index in range(stop - start):
        total[index + 1] = total[index] + envelope[start + index]
    means = (total[span:] - total[:-span]) / span
    silences, index, error = [0][:0], 2 * span, 1.3 / np.sqrt(span * ENVELOPE_SAMPLES * share)
    # A narrow neighbour's envelope wanders more than that.
    wander = np.median(np.abs(means[2 * span :: span] - means[: -2 * span : span])) if len(means) > 12 * span else 0.0
    while index < len(means) - 2 * span:
        before = (means[index - 2 * span] + means[max(index - 3 * span, 0)]) / 2
        beside = min(before, (means[index + 2 * span] + means[min(index + 3 * span, len(means) - 1)]) / 2)
        own, dip = min(power, beside), beside - means[index]
        least = max((1 - _SILENT) * own, _SURE * error * np.sqrt(own * beside), _SURE * wander)
        # A deeper dip is a stronger signal's silence, and a far weaker stretch is no part of this burst.
        if least < dip and beside - means[index : index + span].min() < 2 * power and own > power / 8:
            deepest = index + int(means[index : index + span].argmin())
            half, begin, end = (beside + means[deepest]) / 2, deepest, deepest
            while begin > deepest - 2 * span and means[begin - 1] < half:
                begin -= 1
            while end < min(deepest + 2 * span, len(means) - 1) and means[end + 1] < half:
                end += 1
            silences += [(start + begin + span // 2) * ENVELOPE_SAMPLES, (start + end + span // 2) * ENVELOPE_SAMPLES]
            index = end + 3 * span
        index += 1 if dip < 2 * power else span
    return silences


@kernel
def _find_clean_stretch(packet: np.void, found: Candidates, size: int) -> None:
    """Set the packet's longest stretch that no other burst disturbs, or else all of it and what disturbs it."""
    box, first, last = found[packet["candidate"]], packet["first"], packet["last"]
    start, stop, bins = first // size, -(-last // size), box["high"] - box["low"]
    busy, interference = np.zeros(stop - start + 1, np.bool_), 0.0
    packet["neighbours"] = 0
    for index in range(len(found)):
        other = found[index]
        share = (min(other["high"], box["high"]) - max(other["low"], box["low"])) / bins
        if index == packet["candidate"] or share <= -0.25 or other["continuous"]:
            continue
        packet["neighbours"] += other["start"] < stop + _NEAR_FRAMES and other["stop"] > start - _NEAR_FRAMES
        shared = min(other["stop"], stop) - max(other["start"], start)
        if shared > 0 and (other["level"] - 1) * share > _HARMFUL * (box["level"] - 1):
            busy[max(other["start"] - start - 1, 0) : other["stop"] - start + 1] = True
            interference += (other["level"] - 1) * shared / (stop - start) * (share >= 0.5)
    busy[-1], run, longest, end = True, 0, 0, 0
    for frame in range(len(busy)):
        run = 0 if busy[frame] else run + 1
        if run > longest:
            longest, end = run, start + frame + 1
    clean = min(last, end * size) - max(first, (end - longest) * size) >= _CLEAN_SHARE * (last - first)
    packet["clean_first"] = max(first, (end - longest) * size) if clean else first
    packet["clean_last"] = min(last, end * size) if clean else last
    packet["interference"] = 0.0 if clean else interference
