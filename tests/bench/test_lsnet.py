import sys

import numpy as np
import pytest
import torch
from definitions import run_definition
from noisy_drone_files import simulated, write_v1
from sklearn.metrics import roc_auc_score

from rfwarden.bench.lsnet import networks
from rfwarden.bench.lsnet.windows import CLASSES, HeldOutWindows, Verdicts, score
from rfwarden.core.architecture import Architecture
from rfwarden.dsp.features.front_end import ExampleSet

PROTOCOLS = 'measure = "lsnet.protocols.protocols"\ndata = "optional"\ncommon.balanced = true\n'
DJI, FUTABA, NOISE, TARANIS = map(CLASSES.index, ("dji-lightbridge", "futaba-fasst", "noise", "frsky-accst"))


def scored(windows, unknown=(), threshold=np.inf):
    """Each window is its class, and the nearest class and novelty of each of its bursts."""
    units, nearest, novelty = np.array([(n, *burst) for n, (_, *bursts) in enumerate(windows) for burst in bursts]).T
    examples = ExampleSet(None, None, units.astype(int), None, units.astype(int))
    shown = HeldOutWindows(examples, np.array([each[0] for each in windows]), np.zeros(len(windows)))
    return score(shown, Verdicts(nearest.astype(int), novelty), unknown, threshold)


def test_a_window_holds_its_least_novel_drone_or_else_noise():
    right = [(DJI, (FUTABA, 0.9), (DJI, 0.5), (NOISE, 0.1)), (NOISE,), (NOISE, (DJI, 1.5))]
    wrong = [(DJI,), (DJI, (DJI, 1.5)), (NOISE, (DJI, 0.5)), (DJI, (FUTABA, 0.5))]
    assert scored(right + wrong)["confusion"]["noise"] == {"dji-lightbridge": 2 / 3, "noise": 1 / 3}
    figures = scored(right + wrong, threshold=1)
    assert figures["accuracy"] == 3 / 7
    assert figures["balanced_accuracy"] == pytest.approx((1 / 4 + 2 / 3) / 2)
    assert figures["confusion"]["dji-lightbridge"] == {"dji-lightbridge": 0.25, "noise": 0.5}


def test_unknown_noise_and_an_unknown_drone_are_ranked_apart():
    known, stranger = [(DJI, (DJI, 0.2)), (DJI, (DJI, 1.5)), (DJI,)], [(TARANIS, (DJI, 0.1)), (TARANIS, (DJI, 0.7))]
    figures = scored([*known, *stranger, (NOISE,)], ("noise", "frsky-accst"))
    assert figures["accuracy"] == 2 / 3  # the nearest class counts, however novel
    assert figures["auroc"] == pytest.approx(roc_auc_score([0, 0, 0, 1, 1, 1], [0.2, 1.5, 9, 0.1, 0.7, 9]))
    assert (figures["auroc_drones"], figures["auroc_noise"]) == pytest.approx((1 / 6, 5 / 6))
    assert figures["openness"] == pytest.approx(0.0871, abs=1e-4)  # Table IV


def test_both_recipes_and_a_bare_network_run_on_the_same_windows(tmp_path):
    text = """common.unknown = ["noise", "frsky-accst"]
    [runs]
    paper = { recipe = "paper" }
    ours = { sensors = 2 }
    bare = { bare = "lsnet", image = "log-power", loss = "softmax" }"""
    runs = run_definition(tmp_path, PROTOCOLS + text)
    assert runs["paper"]["parameters"] == 358_023 - 2 * 129  # two classes fewer than in Table II
    assert runs["ours"]["whole"]["accuracy"] > 0.6  # chance is 0.2
    assert runs["ours"]["whole"]["auroc"] > 0.8
    assert all(run["whole"]["by_snr_db"].keys() == runs["paper"]["whole"]["by_snr_db"].keys() for run in runs.values())


def test_a_real_set_gives_its_own_windows_and_snrs(tmp_path):
    write_v1(tmp_path / "set", simulated(CLASSES, (24,), 10))
    (run,) = run_definition(tmp_path, PROTOCOLS + "runs.ours = {}", tmp_path / "set").values()
    assert list(run["whole"]["by_snr_db"]) == ["24"]
    assert run["whole"]["accuracy"] > 0.8


def test_a_run_may_start_from_the_bundled_network_which_also_reads_the_features(tmp_path):
    (run,) = run_definition(tmp_path, PROTOCOLS + 'runs.ours.settings.network.start = "drones"').values()
    assert run["parameters"] == 351_511 + 484 * 64 + 64 + 64 * 128  # the side layer, and its part of the embedding
    assert run["whole"]["accuracy_with_rejection"] > 0.6


def test_a_baseline_without_torchvision_is_skipped_and_not_kept(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torchvision.models", None)
    assert "baselines" in run_definition(tmp_path, PROTOCOLS + 'runs.vgg.bare = "vgg11_bn"')["vgg"]["skipped"]
    assert not list((tmp_path / "out" / "runs").iterdir())


def test_cost_counts_the_multiply_adds_of_a_convolution():
    cost = networks.cost(torch.nn.Conv2d(2, 8, 3, padding=1, bias=False), Architecture())
    assert (cost["parameters"], cost["size_bytes"]) == (144, 576)
    assert cost["million_multiply_adds"] == 144 * 128 * 128 / 1e6
