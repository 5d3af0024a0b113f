from pathlib import Path

import numpy as np
import pytest

from rfwarden import simulate as sim
from rfwarden.core.progress import silent
from rfwarden.datasets.cache import Cache, source_digest
from rfwarden.learn.pretrain.build import build
from rfwarden.learn.pretrain.corpus import PRETRAIN_RECIPES, corpus, corpus_key, label_bursts
from rfwarden.learn.pretrain.scenes import SceneSample
from rfwarden.learn.trainer import TorchTrainer
from rfwarden.model.file import load_model, save_model
from rfwarden.model.network import Network

RECIPE = PRETRAIN_RECIPES["modulations"]


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    return corpus(RECIPE, 300, Cache(tmp_path_factory.mktemp("cache")), silent)


@pytest.mark.parametrize(("kind", "label"), [("zigbee", "zigbee"), ("chirp-radar", "")])
def test_a_link_keeps_its_label_and_a_stranger_becomes_background(kind, label):
    rng = np.random.default_rng(1)
    samples, truth = sim.single_burst(sim.KINDS[kind].draw(rng), rng, 20e6, 20, longest_s=2e-3)
    found = label_bursts(SceneSample(samples, 20e6, [truth]), PRETRAIN_RECIPES["drones"].front_end, sim.LINKS, rng)
    assert {(names[0], names[2]) for _, names in found} == {(label, kind)}


@pytest.mark.parametrize(("label", "mode"), [("fpv-analog", None), ("lte", "downlink")])
def test_a_continuous_signal_gives_pieces_of_many_lengths(label, mode):
    rng = np.random.default_rng(1)
    source = sim.Source(sim.tuned(sim.LINKS[label].draw(rng, mode), 1e9), 25)
    scene = sim.Scene(30e6, 1e9, 0.02, (source,))
    sample = SceneSample(scene.samples(), 30e6, scene.truth())
    found = list(label_bursts(sample, PRETRAIN_RECIPES["drones"].front_end, sim.LINKS, rng))
    durations_s = {np.exp(2 * example.features[3]) for example, names in found if names[0] == label}
    assert sum(duration_s >= 5e-3 for duration_s in durations_s) >= 4


def test_a_built_model_learns_without_the_emitter_left_out_and_opens_again(examples, tmp_path):
    save_model(build(RECIPE, examples, 12, ["fsk"], "cpu", silent), tmp_path / "m.rfw")
    model = load_model(tmp_path / "m.rfw")
    assert model.manifest.labels == ("bpsk", "ofdm", "qam", "qpsk")
    network, labels = Network(model.manifest.architecture, model.weights), np.array(model.manifest.labels)

    def balanced_accuracy(side):
        # Raw features, so this also shows that the standardising went into the weights.
        rows = side & np.isin(examples.labels, labels)
        answers = labels[network.run(examples.images[rows], examples.features[rows])[0][:, :4].argmax(axis=1)]
        return np.mean([np.mean(answers[examples.labels[rows] == label] == label) for label in labels])

    assert balanced_accuracy(~examples.held_out) > 0.9  # chance is 0.25
    assert balanced_accuracy(examples.held_out) > 0.55


def test_an_interrupted_build_resumes_after_its_last_round(examples, tmp_path, monkeypatch):
    def interrupt(_, done, total):
        if done == 1:
            raise KeyboardInterrupt

    whole = build(RECIPE, examples, 2, [], "cpu", silent)
    with pytest.raises(KeyboardInterrupt):
        build(RECIPE, examples, 2, [], "cpu", interrupt, Cache(tmp_path))
    rounds, fit = [], TorchTrainer.fit
    monkeypatch.setattr(TorchTrainer, "fit", lambda *given: rounds.append(given[4]) or fit(*given))
    resumed = build(RECIPE, examples, 2, [], "cpu", silent, Cache(tmp_path))
    assert rounds == [1]
    np.testing.assert_array_equal(resumed.weights["head.weight"], whole.weights["head.weight"])


@pytest.mark.parametrize("changed", ["dsp/detector.py", "scan/pipeline.py", "simulate/scene.py", "pretrain/scenes.py"])
def test_cached_shards_do_not_outlive_the_code_that_made_them(changed, monkeypatch):
    before, read = corpus_key(RECIPE), Path.read_bytes
    monkeypatch.setattr("rfwarden.learn.pretrain.corpus.source_digest", source_digest.__wrapped__)  # as a new process
    monkeypatch.setattr(Path, "read_bytes", lambda path: read(path) + b"#" * path.match(changed))
    assert corpus_key(RECIPE) != before
