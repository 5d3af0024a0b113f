from dataclasses import replace

import pytest
from remotes import RATE_HZ, on_air

from rfwarden import simulate as sim
from rfwarden.core.labels import Kind
from rfwarden.dsp.features.front_end import BurstFrontEnd
from rfwarden.model.file import open_model
from rfwarden.model.recogniser import Recogniser, Verdict, bundled_recogniser, live_recogniser
from rfwarden.scan.pipeline import Stream, feature_batches, scan_stream


def changed(model, **fields):
    return replace(model, manifest=model.manifest.model_copy(update=fields))


def named(recogniser, blocks, rate_hz):
    return {(each.verdict.label, each.kind) for each in scan_stream(Stream(blocks, rate_hz), recogniser)}


def test_a_trained_model_keeps_its_own_classes_and_the_bundled_ones(model):
    scene = sim.busy_scene(1, 20e6, 2437e6, 0.05, ["spektrum-dsmx", "wifi"], (20, 20))
    links = {("spektrum-dsmx", Kind.DRONE), ("wifi", Kind.HARMLESS)}
    assert not links & named(Recogniser(model), scene.blocks(), 20e6)
    assert links <= named(live_recogniser(model), scene.blocks(), 20e6)
    assert named(live_recogniser(model), [on_air(["bell"] * 2, 5)[0]], RATE_HZ) == {("bell", Kind.UNSTATED)}
    assert live_recogniser(model).labels == model.manifest.labels + open_model("drones").manifest.labels


def test_a_model_that_holds_the_bundled_classes_runs_alone():
    assert live_recogniser(changed(open_model("drones"), labels=("renamed",))).fallback is None
    assert live_recogniser(open_model("modulations")).fallback is None


@pytest.mark.parametrize(
    ("own", "bundled", "expected"),
    [
        (("gate", 1.1), ("wifi", 0.9), "wifi"),
        (("gate", 1.1), ("wifi", 2.0), None),
        (("gate", 0.9), ("dji-ocusync", 0.4), "dji-ocusync"),
        (("tyre", 0.9), ("dji-ocusync", 0.4), "dji-ocusync"),
        (("gate", 0.55), ("dji-ocusync", 0.4), "gate"),
        (("bell", 0.9), ("dji-ocusync", 0.4), "bell"),
        (("tyre", 0.9), ("wifi", 0.4), "tyre"),
    ],
)
def test_precedence(model, monkeypatch, own, bundled, expected):
    """Here bell is a drone, gate is harmless and tyre is unstated."""
    monkeypatch.setattr(Recogniser, "verdicts", lambda _, verdict: [verdict])
    verdicts = [Verdict(label if novelty <= 1 else None, label, novelty, 0) for label, novelty in (own, bundled)]
    recogniser = live_recogniser(changed(model, drones=("bell",), harmless=("gate",)))
    assert recogniser.joint_verdicts(verdicts)[0].label == expected


def test_each_model_gets_its_own_front_end(model):
    other = changed(model, front_end=BurstFrontEnd(views=("frequency", "envelope", "spectrogram")))
    samples = on_air(["bell", "gate"], 0)[0]
    batches = list(feature_batches(Stream([samples], RATE_HZ), live_recogniser(other)))
    for place, alone in enumerate((Recogniser(other), bundled_recogniser())):
        found = [each.novelty for batch in batches for each in alone.verdicts(batch.member_features[place])]
        assert found == pytest.approx([each.verdict.novelty for each in scan_stream(Stream([samples], RATE_HZ), alone)])
    assert sum(len(batch.bursts) for batch in batches) == 2


def test_a_label_that_was_removed_from_a_copy_of_an_earlier_release_does_not_come_back():
    copy = open_model("drones").without("zigbee")
    earlier = replace(copy, weights=copy.weights | {"head.bias": copy.weights["head.bias"] + 1})
    assert "zigbee" not in live_recogniser(earlier).labels
