"""The bundled drone model on simulated signals, from seeds that its training never used."""
# MERGED bench.sensing.modulations: The bundled modulation model on the FDL paper's task. Simulated, from seeds that its training never used.
# MERGED bench.sensing.held_out: Rejection of a transmitter that training never saw. Simulated.

from collections import Counter
from collections.abc import Collection
from itertools import product
from pathlib import Path

import numpy as np

from rfwarden import simulate as sim
from rfwarden.bench.definition import Result, Setting
from rfwarden.bench.runs import run_key
from rfwarden.core.arrays import Samples
from rfwarden.core.errors import InputError
from rfwarden.datasets.cache import Cache
from rfwarden.datasets.labelled import Labelled
from rfwarden.datasets.noisy_drone import read_set
from rfwarden.learn.pretrain.build import build
from rfwarden.learn.pretrain.corpus import PRETRAIN_RECIPES, corpus
from rfwarden.model.file import load_model, open_model, save_model
from rfwarden.model.recogniser import Recogniser
from rfwarden.recordings import Overrides
from rfwarden.scan.pipeline import Detection, Stream, scan_stream
from rfwarden.storage import home_folder
from rfwarden.workflows.evaluation import auroc, score

STAND_IN_SNRS_DB = range(-20, 31, 2)
_CLEAR_DB = 10


def scan_window(samples: Samples, recogniser: Recogniser) -> list[Detection]:
    return list(scan_stream(Stream([samples], sim.NOISY_DRONE_RATE_HZ), recogniser))


def most_confident(detections: list[Detection], labels: Collection[str]) -> str:
    """The least novel of the detections with one of these labels, or else noise."""
    named = [(each.verdict.novelty, each.verdict.label) for each in detections if each.verdict.label in labels]
    return str(min(named)[1]) if named else "noise"


def stand_in(setting: Setting) -> Result:
    """Balanced accuracy over the seven classes. Any other drone label, and any missed burst, is an error."""
    if setting.data:
        return _on_the_set(setting, setting.data)
    recogniser = Recogniser(open_model("drones"))
    trials, labels = setting.size(1, 40), list(sim.NOISY_DRONE_CLASSES)
    snrs_db = STAND_IN_SNRS_DB[:: setting.size(4, 1)]
    right = np.zeros((len(snrs_db), len(labels)))
    for done, ((row, snr_db), (column, label)) in enumerate(product(enumerate(snrs_db), enumerate(labels))):
        rng = np.random.default_rng([5, row, column])
        count = trials * (4 if snr_db == -12 else 1)  # that figure is reported on its own
        for _ in range(count):
            detections = scan_window(sim.noisy_drone_window(label, snr_db, rng), recogniser)
            right[row, column] += (most_confident(detections, recogniser.model.manifest.drones) == label) / count
        setting.progress("Windows", done + 1, right.size)
    return {
        "windows_each": trials,
        "balanced_accuracy": right.mean().round(4),
        "by_snr_db": dict(zip(snrs_db, right.mean(axis=1).round(3), strict=True)),
        "by_class": dict(zip(labels, right.mean(axis=0).round(3), strict=True)),
    }


def _on_the_set(setting: Setting, data: Path) -> Result:
    """The same figures for the test part of Noisy Drone RF itself."""
    if not (windows := read_set(data, Overrides(), "test")):
        raise InputError(data, "is not a Noisy Drone RF set", "Give the folder of dataset.pt or of the IQdata files")
    windows = windows[:: setting.size(-(-len(windows) // 50), 1)]
    items = [Labelled.whole(window, label) for label, window in windows]
    figures = next(iter(score(open_model("drones"), items, [], setting.progress).figures.values()))
    return {
        "windows": len(items),
        "balanced_accuracy": round(figures.balanced_accuracy or 0, 4),
        "by_snr_db": {band.low_db: round(band.balanced_accuracy, 3) for band in figures.accuracy_by_snr},
        "by_class": {name: round(row.get(name, 0) / sum(row.values()), 3) for name, row in figures.confusion.items()},
    }


def busy_scenes(setting: Setting) -> Result:
    """Three drone links, Wi-Fi and Bluetooth at 20 MS/s, each 10 to 30 dB in band, colliding as they may.

    A match has the right label and an IoU of 0.5 or more, one to one. Recall is over packets wholly in the recording.
    Precision is over bursts reported at 10 dB or more, unknown ones included, less those that are a cut-off packet.
    """
    recogniser = Recogniser(open_model("drones"))
    scenes = setting.size(1, 40)
    counts: Counter[str] = Counter()
    for seed in range(scenes):
        scene = sim.busy_scene(seed, duration_s=setting.size(2, 10) / 100)
        truth = list(scene.truth())
        detections = list(scan_stream(Stream(scene.blocks(), scene.sample_rate_hz), recogniser))
        unmatched = set(range(len(detections)))
        for packet in (packet for packet in truth if packet.share > 0.9):
            fits = [i for i in unmatched if detections[i].burst.iou(packet) >= 0.5]
            match = next((i for i in fits if detections[i].verdict.label == packet.label), None)
            buried = any(o.snr_db > packet.snr_db and packet.overlap(o) > 0.5 * packet.overlap(packet) for o in truth)
            counts.update(packets=1, boxed=bool(fits), found=match is not None, buried=buried)
            counts.update(found_in_the_open=match is not None and not buried)
            if match is not None:
                unmatched.remove(match)
                counts.update(right=detections[match].burst.snr_db >= _CLEAR_DB)
        for burst in (detections[i].burst for i in unmatched):
            cut_off = any(p.share <= 0.9 and burst.overlap(p) > 0.5 * burst.overlap(burst) for p in truth)
            counts.update(wrong=burst.snr_db >= _CLEAR_DB and not cut_off)
        setting.progress("Scenes", seed + 1, scenes)
    return {
        "packets": counts["packets"],
        "recall": round(counts["found"] / counts["packets"], 3),
        "precision": round(counts["right"] / (counts["right"] + counts["wrong"]), 3),
        "recall_of_boxes_alone": round(counts["boxed"] / counts["packets"], 3),
        "share_mostly_under_a_stronger_packet": round(counts["buried"] / counts["packets"], 3),
        "recall_of_the_others": round(counts["found_in_the_open"] / (counts["packets"] - counts["buried"]), 3),
    }


_SNRS_DB = range(-10, 21, 5)


def modulations(setting: Setting) -> Result:
    """A window takes the label with the most energy among its named bursts, or else noise."""
    recogniser = Recogniser(open_model("modulations"))
    trials = setting.size(1, 60)
    result: Result = {"windows_each": trials}
    for channel, fading in (("awgn", False), ("rayleigh", True)):
        right = np.zeros((len(_SNRS_DB), len(sim.FDL_CLASSES)))
        for done, ((row, snr_db), (column, label)) in enumerate(
            product(enumerate(_SNRS_DB), enumerate(sim.FDL_CLASSES))
        ):
            rng = np.random.default_rng([6, fading, row, column])
            for _ in range(trials):
                energy: Counter[str] = Counter(noise=0)
                stream = Stream([sim.fdl_window(label, snr_db, rng, fading)], sim.FDL_RATE_HZ)
                for detection in scan_stream(stream, recogniser):
                    if detection.verdict.label:
                        energy[detection.verdict.label] += round(detection.burst.energy)
                right[row, column] += (energy.most_common(1)[0][0] == label) / trials
            setting.progress(channel, done + 1, right.size)
        result[channel] = {
            "accuracy": right.mean().round(4),
            "by_snr_db": dict(zip(_SNRS_DB, right.mean(axis=1).round(3), strict=True)),
            "by_class": dict(zip(sim.FDL_CLASSES, right.mean(axis=0).round(3), strict=True)),
        }
    return result


def held_out(setting: Setting) -> Result:
    """For each stand-in transmitter, a smaller drone model is trained without it and then shown all six.

    A window's novelty is that of the burst with the most energy on its packet. Where no burst is found nothing is
    named, so the novelty is infinite, for known and unknown transmitters alike.
    """
    transmitters = [label for label in sim.NOISY_DRONE_CLASSES if label != "noise"]
    recipe = PRETRAIN_RECIPES["drones"]
    examples = corpus(recipe, setting.size(200, 30_000), Cache(home_folder(None, "cache")), setting.progress)
    snrs_db, trials = STAND_IN_SNRS_DB[:: setting.size(10, 1)], setting.size(1, 4)
    figures = {}
    for stranger in transmitters[: setting.size(1, 6)]:
        path = setting.out / f"without-{stranger}-{run_key(setting, stranger)[:16]}.rfw"
        if not path.exists():
            save_model(build(recipe, examples, setting.size(1, 2), [stranger], "auto", setting.progress), path)
        recogniser, rng = Recogniser(load_model(path)), np.random.default_rng(7)
        cases = list(product([*transmitters, *[stranger] * 3], snrs_db, range(trials)))
        novelty = np.array([_novelty(recogniser, label, snr_db, rng) for label, snr_db, _ in cases])
        unknown, clear = np.array([(label == stranger, snr_db >= 0) for label, snr_db, _ in cases]).T
        figures[stranger] = {
            "auroc_from_0_db": auroc(novelty[clear & ~unknown].tolist(), novelty[clear & unknown].tolist()),
            "auroc": auroc(novelty[~unknown].tolist(), novelty[unknown].tolist()),
            "rejected_from_0_db": float(np.mean(novelty[clear & unknown] > 1)),
        }
    means = {name: float(np.mean([each[name] for each in figures.values()])) for name in figures[transmitters[0]]}
    return {"mean": means, "by_transmitter": figures}


def _novelty(recogniser: Recogniser, label: str, snr_db: float, rng: np.random.Generator) -> float:
    samples, truth = sim.noisy_drone_scene(label, snr_db, rng)
    on_packet = [each for each in scan_window(samples, recogniser) if each.burst.iou(truth[-1]) > 0.1]
    return max(on_packet, key=lambda each: each.burst.energy).verdict.novelty if on_packet else np.inf
