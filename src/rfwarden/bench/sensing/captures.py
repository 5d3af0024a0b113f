"""The bundled models, the detector and the DroneID receiver on the real captures that DATA/truth.csv lists.

A capture's answer is the label that holds most of its bursts' energy. Only counts are kept, and nothing that was heard.
"""

import csv
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np
from scipy import signal

from rfwarden.bench.definition import Context, Result
from rfwarden.core.arrays import Samples
from rfwarden.core.errors import InputError
from rfwarden.core.labels import UNKNOWN
from rfwarden.core.text import parse_hertz
from rfwarden.dsp.bursts import Burst
from rfwarden.dsp.detect.filters import FILTERS
from rfwarden.dsp.detector import Detector
from rfwarden.model.recogniser import bundled_recogniser
from rfwarden.recordings import Overrides, Recording, open_recording
from rfwarden.scan.decoding import DECODERS
from rfwarden.scan.detection import Detection
from rfwarden.scan.pipeline import Stream, scan_recording, scan_stream
from rfwarden.simulate.baseband import gaussian_noise, tone

_COLUMNS = ("file", "flags", "link", "modulation", "emitters")
_FLAGS = {"--format", "--rate", "--center"}
_OTHER, _DRONEID = "other", "dji-droneid"
_TOUCHING_IOU = 0.1  # a burst that overlaps a box by more is a detection of it
_SNRS_DB = (-4, -3, -2, -1)  # around the receiver's limit
_RATE_HZ, _OFFSET_HZ = 20e6, 1e6  # at which a burst is heard in noise
_MARGIN_S, _PAUSE_S, _COPIES = 1e-6, 3e-3, 10


@dataclass(frozen=True)
class Capture:
    """A recording, and what truth.csv says of it. What is empty or None is not scored."""

    recording: Recording
    links: tuple[str, ...]
    """The labels that are right, of which `other` stands for none."""
    modulation: str
    emitters: int | None


def captures(context: Context) -> Result:
    """Score the labels, tracks and DroneID bursts of each capture, and count what each filter of the detector drops."""
    assert context.data
    listed = read_captures(context.data)
    figures: Result = {"captures": len(listed)}
    scores = (score_links, score_modulations, score_droneid, droneid_in_noise, filter_ablation)
    for done, score in enumerate(scores):
        figures |= score(listed)
        context.progress("Tables", done + 1, len(scores))
    return figures


def read_captures(folder: Path) -> list[Capture]:
    """Open each recording that `folder`/truth.csv lists, with its flags."""
    path = folder / "truth.csv"
    remedy = f"List the captures there, under the heading {','.join(_COLUMNS)}"
    try:
        table = csv.DictReader(path.read_text("utf-8-sig").splitlines(), restval="")
        rows = list(table)
    except (OSError, UnicodeDecodeError, csv.Error) as error:
        raise InputError(path, "cannot be read as a table", remedy) from error
    if not rows or set(_COLUMNS) - set(table.fieldnames or ()):
        raise InputError(path, "lacks a column, or has no row", remedy)
    return [_capture(path, row) for row in rows]


def _capture(table: Path, row: dict[str, str]) -> Capture:
    try:
        words = shlex.split(row["flags"])
        flags = dict(zip(words[::2], words[1::2], strict=True))
        if strangers := flags.keys() - _FLAGS:
            raise ValueError(*strangers)
        rate_hz, center_hz = (parse_hertz(flags[flag]) if flag in flags else None for flag in ("--rate", "--center"))
        emitters = int(row["emitters"]) if row["emitters"] else None
    except ValueError as error:
        remedy = "Give only --format, --rate and --center, each with a value, and a whole number of emitters"
        raise InputError(table, f"has a wrong row for {row['file']!r}", remedy) from error
    recording = open_recording(table.parent / row["file"], Overrides(flags.get("--format"), rate_hz, center_hz))
    return Capture(recording, tuple(filter(None, row["link"].split("|"))), row["modulation"], emitters)


def main_label(detections: Iterable[Detection]) -> str | None:
    """Return the label that holds the most energy, or None if that is unknown or there is no burst."""
    energy: dict[str | None, float] = {None: 0}
    for each in detections:
        energy[each.verdict.label] = energy.get(each.verdict.label, 0) + each.burst.energy
    return max(energy, key=energy.__getitem__)


def score_links(listed: Sequence[Capture]) -> Result:
    """Scan with the bundled drone model, and score its labels and its numbers of tracks."""
    answers, with_drone, tracks = [], Counter[str](), []
    for capture in listed:
        found = list(scan_recording(capture.recording, bundled_recogniser()))
        if capture.links:
            truth, label = " or ".join(capture.links), main_label(found)
            answers.append((truth, label or UNKNOWN, (label or _OTHER) in capture.links))
            with_drone[truth] += any(each.drone for each in found)
        if capture.emitters is not None:
            tracks.append((capture.emitters, len({each.track for each in found})))
    links = _tally(answers)
    for truth, count in (*with_drone.items(), ("all", with_drone.total())):
        links[truth]["with_a_drone_burst"] = count
    counts = {
        "captures": len(tracks),
        "emitters": sum(wanted for wanted, _ in tracks),
        "tracks": sum(got for _, got in tracks),
        "exact": sum(got == wanted for wanted, got in tracks),
        "largest_error": max((abs(got - wanted) for wanted, got in tracks), default=None),
    }
    return {"links": links, "tracks": counts}


def score_modulations(listed: Sequence[Capture]) -> Result:
    """Scan with the bundled modulation model. `unknown` is right only where a burst is found."""
    answers = []
    for capture in (each for each in listed if each.modulation):
        found = list(scan_recording(capture.recording, bundled_recogniser("modulations")))
        label = (main_label(found) or UNKNOWN) if found else "no burst"
        answers.append((capture.modulation, label, label == capture.modulation))
    return {"modulations": _tally(answers)}


def _tally(answers: Sequence[tuple[str, str, bool]]) -> Result:
    """Count the captures of each truth, and of all. An answer is the truth, the label given and whether it is right."""
    groups = {truth: [each for each in answers if each[0] == truth] for truth, _, _ in sorted(answers)}
    return {
        truth: {
            "captures": len(group),
            "right": sum(is_right for _, _, is_right in group),
            "mistaken_for": sorted({label for _, label, is_right in group if not is_right}),
        }
        for truth, group in (*groups.items(), ("all", answers))
    }


def _droneid_boxes(listed: Sequence[Capture]) -> Iterator[tuple[Recording, list[Burst]]]:
    """Yield each recording of DroneID, with the boxes of its own annotations."""
    for recording in (each.recording for each in listed if _DRONEID in each.links):
        boxes, rate_hz = [], recording.sample_rate_hz
        for note in recording.annotations:
            low_hz, high_hz = note.low_offset_hz, note.high_offset_hz
            if low_hz is not None and high_hz is not None and note.generator != "rfwarden":
                start_s, duration_s = note.start_sample / rate_hz, note.sample_count / rate_hz
                boxes.append(Burst(start_s, duration_s, (low_hz + high_hz) / 2, high_hz - low_hz, 0))
        yield recording, boxes


def score_droneid(listed: Sequence[Capture]) -> Result:
    """Count the annotated DroneID bursts that a scan finds as one burst, and those whose serial it reads."""
    ious, once, decoded = [], 0, 0
    for recording, boxes in _droneid_boxes(listed):
        found = list(scan_recording(recording, bundled_recogniser()))
        for box in boxes:
            touching = [each for each in found if box.iou(each.burst) > _TOUCHING_IOU]
            ious.append(max((box.iou(each.burst) for each in found), default=0.0))
            once += len(touching) == 1
            decoded += any(each.identity and each.identity.serial for each in touching)
    worst = round(float(min(ious)), 3) if ious else None
    return {"droneid": {"bursts": len(ious), "found_once": once, "worst_iou": worst, "decoded": decoded}}


def droneid_in_noise(listed: Sequence[Capture]) -> Result:
    """Count the serials that are read from copies of each whole annotated burst, with white noise added."""
    rng, bursts = np.random.default_rng(0), list[Samples]()
    for recording, boxes in _droneid_boxes(listed):
        bursts += (_at_0_db(recording, box) for box in boxes if box.end_s + _MARGIN_S < recording.duration_s)
    decoded, pause = dict.fromkeys(_SNRS_DB, 0), np.zeros(round(_PAUSE_S * _RATE_HZ))
    for burst in bursts:
        for snr_db in _SNRS_DB:
            train = np.tile(np.r_[pause, burst * 10 ** (snr_db / 20)], _COPIES).astype(np.complex64)
            stream = Stream([train + gaussian_noise(rng, len(train))], _RATE_HZ)
            found = scan_stream(stream, bundled_recogniser(), DECODERS)
            decoded[snr_db] += sum(bool(each.identity and each.identity.serial) for each in found)
    copies = _COPIES * len(bursts)
    return {"in_noise": {f"{snr_db} dB": {"bursts": copies, "decoded": count} for snr_db, count in decoded.items()}}


def _at_0_db(recording: Recording, box: Burst) -> Samples:
    """Return a box's samples at `_RATE_HZ` and `_OFFSET_HZ`, as strong in its band as noise of unit power is."""
    rate_hz = recording.sample_rate_hz
    first, stop = round((box.start_s - _MARGIN_S) * rate_hz), round((box.end_s + _MARGIN_S) * rate_hz)
    samples = np.concatenate(list(recording.part(max(first, 0), stop).blocks()))
    ratio = Fraction(_RATE_HZ / rate_hz).limit_denominator(10_000)
    mixed = samples * tone((_OFFSET_HZ - box.offset_hz) / rate_hz, len(samples))
    burst = signal.resample_poly(mixed, ratio.numerator, ratio.denominator)
    in_band = abs(np.fft.fftfreq(len(burst), 1 / _RATE_HZ) - _OFFSET_HZ) < box.bandwidth_hz / 2
    power = np.sum(np.abs(np.fft.fft(burst, norm="forward")[in_band]) ** 2)
    return burst * np.sqrt(box.bandwidth_hz / _RATE_HZ / power)


def filter_ablation(listed: Sequence[Capture]) -> Result:
    """Count the detector's bursts and pieces with all its filters, and with each left out."""

    def count(filters: Collection[str]) -> int:
        total = 0
        for stream in (Stream.of(each.recording) for each in listed):
            detector = Detector(stream.sample_rate_hz, filters=filters)
            total += sum(len(detector.feed(block)) for block in stream.blocks) + len(detector.finish())
        return total

    choices = {"none": list(FILTERS)} | {name: [each for each in FILTERS if each != name] for name in FILTERS}
    return {"filter_left_out": {name: {"bursts": count(filters)} for name, filters in choices.items()}}
