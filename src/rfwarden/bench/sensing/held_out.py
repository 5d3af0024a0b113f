"""Rejection of a transmitter that training never saw. Simulated."""

from itertools import product

import numpy as np

from rfwarden import simulate as sim
from rfwarden.bench.experiment import Result, Setting
from rfwarden.bench.runs import run_key
from rfwarden.bench.sensing.links import STAND_IN_SNRS_DB, scan_window
from rfwarden.datasets.cache import Cache
from rfwarden.learn.pretrain.build import build
from rfwarden.learn.pretrain.corpus import PRETRAIN_RECIPES, corpus
from rfwarden.model.file import load_model, save_model
from rfwarden.model.recogniser import Recogniser
from rfwarden.storage import home_folder
from rfwarden.workflows.evaluation import auroc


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
