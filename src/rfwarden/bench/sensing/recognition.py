"""Recognition and rejection by the bundled models, on signals simulated from seeds that their training never used."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import chain, cycle, islice, product
from pathlib import Path

import numpy as np

from rfwarden import simulate as sim
from rfwarden.bench.definition import Context, Result
from rfwarden.bench.lsnet.windows import SNRS_DB, read_windows
from rfwarden.core.arrays import Floats, Samples
from rfwarden.datasets.labelled import Labelled
from rfwarden.learn.pretrain.scenes import packet_scene
from rfwarden.model.file import open_model
from rfwarden.model.gallery import Evidence
from rfwarden.model.recogniser import Recogniser
from rfwarden.scan.inference import extract_features
from rfwarden.scan.pipeline import Detection, Stream, scan_stream
from rfwarden.workflows.evaluation import score

_CLEAR_DB = 10
_FDL_SNRS_DB = range(-10, 21, 5)


def _scan_window(samples: Samples, recogniser: Recogniser) -> list[Detection]:
    return list(scan_stream(Stream([samples], sim.NOISY_DRONE_RATE_HZ), recogniser))


def _most_confident(detections: list[Detection], labels: Collection[str]) -> str:
    """Return the label of the least novel detection that has one of `labels`, or else noise."""
    named = [(each.verdict.novelty, each.verdict.label) for each in detections if each.verdict.label in labels]
    return str(min(named)[1]) if named else "noise"


def _margins(right: Floats, snrs_db: Sequence[int], labels: Sequence[str]) -> Result:
    """Return the means by SNR and by class of (SNRs, classes) accuracies."""
    return {
        "by_snr_db": dict(zip(snrs_db, right.mean(axis=1).round(3), strict=True)),
        "by_class": dict(zip(labels, right.mean(axis=0).round(3), strict=True)),
    }


def stand_in(context: Context) -> Result:
    """Measure balanced accuracy over seven classes. Any other drone label, and any missed burst, is an error."""
    if context.data:
        return _on_the_real_set(context, context.data)
    recogniser = Recogniser(open_model("drones"))
    trials, labels = context.size(1, 40), list(sim.NOISY_DRONE_CLASSES)
    snrs_db = SNRS_DB[:: context.size(4, 1)]
    right = np.zeros((len(snrs_db), len(labels)))
    for done, ((row, snr_db), (column, label)) in enumerate(product(enumerate(snrs_db), enumerate(labels))):
        rng = np.random.default_rng([5, row, column])
        count = trials * (4 if snr_db == -12 else 1)  # that figure is reported on its own
        for _ in range(count):
            detections = _scan_window(sim.noisy_drone_window(label, snr_db, rng), recogniser)
            right[row, column] += (_most_confident(detections, recogniser.model.manifest.drones) == label) / count
        context.progress("Windows", done + 1, right.size)
    return {"windows_each": trials, "balanced_accuracy": right.mean().round(4)} | _margins(right, snrs_db, labels)


def _on_the_real_set(context: Context, data: Path) -> Result:
    """Measure the same figures on the test part of Noisy Drone RF itself."""
    windows = read_windows(data, "test")
    windows = windows[:: context.size(-(-len(windows) // 50), 1)]
    items = [Labelled.whole(window, label) for label, window in windows]
    figures = next(iter(score(open_model("drones"), items, [], context.progress).figures.values()))
    return {
        "windows": len(items),
        "balanced_accuracy": round(figures.balanced_accuracy or 0, 4),
        "by_snr_db": {band.low_db: round(band.balanced_accuracy, 3) for band in figures.accuracy_by_snr},
        "by_class": {name: round(row.get(name, 0) / sum(row.values()), 3) for name, row in figures.confusion.items()},
    }


def busy_scenes(context: Context) -> Result:
    """Measure recall and precision among three drone links, Wi-Fi and Bluetooth, at 20 MS/s and 10 to 30 dB in band.

    A match has the right label and an IoU of 0.5 or more, one to one. Recall is over packets wholly in the recording.
    Precision is over bursts reported at 10 dB or more, unknown ones included, less those that are a cut-off packet.
    """
    recogniser = Recogniser(open_model("drones"))
    scenes = context.size(1, 40)
    counts: Counter[str] = Counter()
    for seed in range(scenes):
        scene = sim.busy_scene(seed, duration_s=context.size(2, 10) / 100)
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
        context.progress("Scenes", seed + 1, scenes)
    return {
        "packets": counts["packets"],
        "recall": round(counts["found"] / counts["packets"], 3),
        "precision": round(counts["right"] / (counts["right"] + counts["wrong"]), 3),
        "recall_of_boxes_alone": round(counts["boxed"] / counts["packets"], 3),
        "share_mostly_under_a_stronger_packet": round(counts["buried"] / counts["packets"], 3),
        "recall_of_the_others": round(counts["found_in_the_open"] / (counts["packets"] - counts["buried"]), 3),
    }


def modulations(context: Context) -> Result:
    """Measure accuracy on the FDL paper's task. A window takes the label with the most energy, or else noise."""
    recogniser = Recogniser(open_model("modulations"))
    trials, labels = context.size(1, 60), list(sim.FDL_CLASSES)
    result: Result = {"windows_each": trials}
    for channel, fading in (("awgn", False), ("rayleigh", True)):
        right = np.zeros((len(_FDL_SNRS_DB), len(labels)))
        for done, ((row, snr_db), (column, label)) in enumerate(product(enumerate(_FDL_SNRS_DB), enumerate(labels))):
            rng = np.random.default_rng([6, fading, row, column])
            for _ in range(trials):
                energy: Counter[str] = Counter(noise=0)
                stream = Stream([sim.fdl_window(label, snr_db, rng, fading)], sim.FDL_RATE_HZ)
                for detection in scan_stream(stream, recogniser):
                    if detection.verdict.label:
                        energy[detection.verdict.label] += round(detection.burst.energy)
                right[row, column] += (energy.most_common(1)[0][0] == label) / trials
            context.progress(channel, done + 1, right.size)
        result[channel] = {"accuracy": right.mean().round(4)} | _margins(right, _FDL_SNRS_DB, labels)
    return result


def branches(context: Context) -> Result:
    """Measure how well the images alone, the features alone and both name one packet of each link, at 10 dB in band.

    Channels and receivers are drawn as in training. A packet's answer is the nearest label of its strongest burst.
    """
    model, trials = open_model("drones"), context.size(1, 200)
    recogniser = Recogniser(model)
    labels, links = np.array(model.manifest.labels), {}
    for done, (label, kind) in enumerate(sim.LINKS.items()):
        rng, counts = np.random.default_rng([8, done]), Counter[str]()
        for mode in islice(cycle(kind.modes), trials):
            scene = packet_scene(kind.draw(rng, mode), rng, _CLEAR_DB, crop_probability=0)
            segments = chain.from_iterable(Stream([scene.samples], scene.sample_rate_hz).segments())
            if strongest := max(segments, key=lambda each: each.burst.energy, default=None):
                whole = extract_features([strongest], recogniser).features
                assert whole.image_logits is not None
                [both], [features] = (recogniser.verdicts(whole, each) for each in (Evidence.BOTH, Evidence.FEATURES))
                answers = {
                    "images": labels[whole.image_logits[0, : len(labels)].argmax()],
                    "features": features.nearest,
                    "both": both.nearest,
                    "named": both.label,
                }
                counts.update({name: int(answer == label) for name, answer in answers.items()}, found=1)
        links[label] = {name: counts[name] / trials for name in ("found", "images", "features", "both", "named")}
        context.progress("Links", done + 1, len(sim.LINKS))
    mean = {name: float(np.mean([each[name] for each in links.values()])) for name in links["wifi"]}
    return {"packets_each": trials, "links": links | {"mean": mean}}
