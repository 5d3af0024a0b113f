"""The shipped weights against today's front end. A change to either that parts them fails here."""

import os
from pathlib import Path

import numpy as np
import pytest

from rfwarden import simulate as sim
from rfwarden.bench.sensing.captures import main_label
from rfwarden.learn.pretrain.corpus import PRETRAIN_RECIPES
from rfwarden.learn.pretrain.scenes import link_lookalike, packet_scene
from rfwarden.model.file import BUNDLED, BUNDLED_FOLDER, open_model
from rfwarden.model.recogniser import Recogniser
from rfwarden.recordings import open_recording
from rfwarden.scan.pipeline import Stream, scan_recording, scan_stream
from rfwarden.simulate.meters import METERS

RECORDINGS = Path(os.environ.get("RFWARDEN_RECORDINGS", ""))
real = pytest.mark.skipif(not os.environ.get("RFWARDEN_RECORDINGS"), reason="RFWARDEN_RECORDINGS is not set")


@pytest.fixture(scope="module")
def recognisers():
    return {name: Recogniser(open_model(name)) for name in BUNDLED}


def answer(detections):
    found = list(detections)
    return main_label(found) if found else "nothing"


def simulated_answers(recogniser, draw, rate_hz, trials=5):
    rng = np.random.default_rng(11)
    for _ in range(trials):
        samples, _ = sim.single_burst(draw(rng), rng, rate_hz, 22, receiver=sim.draw_receiver(rng, rate_hz))
        yield answer(scan_stream(Stream([samples], rate_hz), recogniser))


@pytest.mark.parametrize("name", BUNDLED)
def test_a_bundled_model_is_small_and_is_what_its_recipe_makes(name):
    manifest, recipe = open_model(name).manifest, PRETRAIN_RECIPES[name]
    assert (BUNDLED_FOLDER / f"{name}.rfw").stat().st_size < 4e6
    assert manifest.front_end == recipe.front_end
    assert (set(manifest.labels), set(manifest.drones)) == (set(recipe.cost_ratios), set(recipe.drones))


@pytest.mark.parametrize("label", sim.LINKS)
def test_each_link_is_named(recognisers, label):
    rng = np.random.default_rng(11)
    scenes = [packet_scene(sim.LINKS[label].draw(rng), rng, 22, crop_probability=0) for _ in range(6)]
    found = (scan_stream(Stream([each.samples], each.sample_rate_hz), recognisers["drones"]) for each in scenes)
    assert list(map(answer, found)).count(label) >= 4


@pytest.mark.parametrize("label", ["dvb-t", "chirp-radar", "noise-source"])
def test_strangers_are_not_named(recognisers, label):
    assert list(simulated_answers(recognisers["drones"], sim.STRANGERS[label].draw, 30e6)).count(None) >= 4


@pytest.mark.parametrize("symbol_rate_hz", [1.2e3, 3e6])
@pytest.mark.parametrize("label", sim.MODULATIONS)
def test_each_modulation_is_named_at_any_symbol_rate(recognisers, label, symbol_rate_hz):
    rng, found = np.random.default_rng(12), []
    for _ in range(5):
        emitter = sim.MODULATIONS[label].draw(rng, symbol_rate_hz=symbol_rate_hz, continuous=False)
        rate_hz = 4 * next(emitter.packets()).bandwidth_hz
        samples, _ = sim.single_burst(emitter, rng, rate_hz, 22, longest_s=2000 / symbol_rate_hz)
        found.append(answer(scan_stream(Stream([samples], rate_hz), recognisers["modulations"])))
    assert found.count(label) >= 4


def test_lookalikes_are_seldom_called_drones(recognisers):
    answers = simulated_answers(recognisers["drones"], link_lookalike, 20e6, trials=30)
    assert sum(label in recognisers["drones"].model.manifest.drones for label in answers) <= 3


@pytest.mark.parametrize("meter", METERS, ids=lambda kind: kind.label)
def test_a_meter_is_not_called_a_drone(recognisers, meter):
    answers = simulated_answers(recognisers["drones"], meter.draw, 2.4e6, trials=8)
    assert not set(answers) & set(recognisers["drones"].model.manifest.drones)


@pytest.mark.parametrize(("kind", "label"), [("fpv-analog", "fpv-analog"), ("dvb-t", None)])
def test_continuous_video_is_named_and_television_is_not(recognisers, kind, label):
    rng = np.random.default_rng(13)
    for _ in range(4):
        scene = sim.Scene(20e6, 1e9, 0.03, (sim.Source(sim.tuned(sim.KINDS[kind].draw(rng), 1e9), 15),))
        assert answer(scan_stream(Stream(scene.blocks(), 20e6), recognisers["drones"])) == label


@real
def test_no_real_sub_ghz_sensor_is_called_a_drone(recognisers):
    for path in sorted(RECORDINGS.glob("ism/unknown/*/*.cu8")):
        assert not any(each.drone for each in scan_recording(open_recording(path), recognisers["drones"])), path


def test_a_sub_ghz_lora_packet_speaks_for_each_link_that_could_have_sent_it(recognisers):
    rng = np.random.default_rng(14)
    samples, _ = sim.single_burst(sim.LINKS["frsky-r9"].draw(rng), rng, 2e6, 20, longest_s=0.02)
    [found] = scan_stream(Stream([samples], 2e6), recognisers["drones"])
    assert {label for label, ratio in found.verdict.evidence.items() if ratio > 0} == {"frsky-r9", "expresslrs"}
