import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from waves import add_burst, carrier, noise, segments

from rfwarden import simulate
from rfwarden.core.labels import Kind
from rfwarden.model.recogniser import Recogniser, bundled_recogniser
from rfwarden.recordings import Overrides, write_sigmf
from rfwarden.scan import inference
from rfwarden.scan.engine import Found, Pool
from rfwarden.scan.inference import Inference
from rfwarden.scan.pipeline import Stream, feature_batches, scan_stream
from rfwarden.scan.quick_look import QuickLook, Settled
from rfwarden.workflows.enrolment import enroll

RATE_HZ = 20e6


def segment_of(label):
    rng = np.random.default_rng(0)
    samples, _ = simulate.single_burst(simulate.LINKS[label].draw(rng), rng, RATE_HZ, snr_db=20, margin_s=1e-3)
    return max(segments(samples, RATE_HZ), key=lambda each: each.burst.energy)


@pytest.fixture(scope="module")
def wifi():
    return segment_of("wifi")


@pytest.fixture(scope="module")
def drone():
    return segment_of("frsky-accst")


@pytest.fixture
def all_is_wifi(monkeypatch):
    monkeypatch.setattr(QuickLook, "settle", lambda _, each: [Settled("wifi", 0.5, one.burst) for one in each])
    monkeypatch.setattr(inference, "is_eligible", lambda _: True)


def stride(stage, bursts, end_s=0.1):
    return [detection for detection, _ in stage.detections(Found(bursts, 0.0, None, 0.1, end_s), Pool())]


def count_settled(detections):
    return sum(each.features is None for each in detections)


@pytest.mark.parametrize(("snr_db", "width", "gain"), [(25, 0.1, 0.01), (3, 0.1, 0.01), (20, 0.4, 1e-3)])
def test_power_is_the_burst_s_own_without_the_noise(snr_db, width, gain):
    samples = gain * add_burst(noise(200_000), 50_000, 20_000, 0.1, width, snr_db)
    [found] = scan_stream(Stream([samples], 1e6), bundled_recogniser())
    assert found.power_dbfs == pytest.approx(snr_db + 10 * np.log10(width * gain**2), abs=0.7)


def test_a_continuous_signal_is_classified_at_first_then_once_a_second_and_when_it_changes():
    level = np.where(np.arange(10_000_000) < 7_500_000, 3, 9)
    tones = np.random.default_rng(0).choice((-0.02, 0.02), len(level) // 20).repeat(20)
    stream = Stream([noise(len(level)) + carrier(level * np.exp(2j * np.pi * np.cumsum(tones)), 0.2)], 4e6)
    pieces = [each for each in scan_stream(stream, bundled_recogniser()) if each.continuous]
    assert [each.carried for each in pieces[:8]] == [False] * 4 + [True] * 3 + [False]
    assert sum(each.burst.duration_s for each in pieces) == pytest.approx(2.5, abs=0.3)
    assert pieces[5].verdict == pieces[3].verdict and pieces[5].burst.start_s == pytest.approx(pieces[4].burst.end_s)
    assert not next(each for each in pieces if each.power_dbfs > 15).carried
    assert sum(len(batch.bursts) for batch in feature_batches(stream, bundled_recogniser())) >= len(pieces)


def test_light_traffic_gets_the_network_and_a_crowd_gets_the_quick_look_with_audits(wifi, drone, monkeypatch):
    looks = {id(wifi): Settled("wifi", 0.5, wifi.burst)}
    monkeypatch.setattr(QuickLook, "settle", lambda _, each: [looks.get(id(one)) for one in each])
    stage = Inference(bundled_recogniser())
    [full] = stride(stage, [wifi])
    assert full.features is not None
    *crowd, last = stride(stage, [wifi] * 100 + [drone])
    assert count_settled(crowd) == 100 - 32 and last.drone
    assert count_settled(stride(stage, [wifi] * 100)) == 100 - 3
    quick = next(each for each in crowd if each.features is None)
    assert (quick.verdict.label, quick.kind) == (full.verdict.label, full.kind) == ("wifi", Kind.HARMLESS)
    assert quick.power_dbfs == pytest.approx(full.power_dbfs, abs=2) and 0 <= quick.verdict.novelty < 1


def test_a_label_that_fails_its_audit_is_not_settled_for_a_while(all_is_wifi, wifi, drone):
    stage = Inference(bundled_recogniser())
    assert all(each.drone for each in stride(stage, [drone] * 40))
    counts = [count_settled(stride(stage, [wifi] * 8, tenth / 10)) for tenth in range(2, 36)]
    assert not any(counts[:20]) and counts[-1] == 5


def test_a_class_that_the_user_has_not_left_harmless_is_never_settled(all_is_wifi, wifi):
    model = bundled_recogniser().model
    for changed in (model.with_kinds({"wifi": Kind.UNSTATED}), model.without("wifi")):
        assert not count_settled(stride(Inference(Recogniser(changed)), [wifi] * 40))


def test_a_burst_that_a_user_s_label_could_claim_is_never_settled(all_is_wifi, wifi, tmp_path):
    samples = noise(400_000)
    for start in range(20_000, 380_000, 40_000):
        add_burst(samples, start, 8000, 0.1, 0.05, 20, start)
    path = write_sigmf(tmp_path / "mine", samples / 100, RATE_HZ, 2.4e9)
    recogniser = Recogniser(enroll(bundled_recogniser().model, "mine", [path], Overrides()))
    *crowd, own = stride(Inference(recogniser), [wifi] * 99 + segments(samples, RATE_HZ)[:1])
    assert own.verdict.label == "mine" and count_settled(crowd) == 99 - 32


def test_a_sensor_that_is_behind_names_a_new_emitter_before_a_stronger_flood(drone):
    flood = segments(add_burst(noise(100_000), 50_000, 2000, 0.1, 0.01, 35), RATE_HZ)[:1] * 200
    stage = Inference(bundled_recogniser())
    stage.pressure = lambda _: 1.0
    for _ in range(2):
        found = stride(stage, flood + [drone] * 4)
        assert len(found) == inference.BATCH and sum(each.drone for each in found) == 4
    assert stage.shed_bursts == 2 * (204 - inference.BATCH)
    stage.pressure = lambda _: None
    assert len(stride(stage, flood[:20])) == 20


def test_a_flood_that_is_well_known_yields_to_one_that_is_new(drone):
    known = replace(drone, burst=replace(drone.burst, snr_db=40))
    stage = Inference(bundled_recogniser())
    stage.pressure = lambda _: 1.0
    stride(stage, [known] * 20), stride(stage, [known] * 20)
    new = replace(drone, burst=replace(drone.burst, start_s=0.05))
    assert {each.burst.start_s for each in stride(stage, [known] * 20 + [new] * 20)} == {0.05}


_KERNELS_AFTER_WARM_UP = """
import sys
from numba.core.dispatcher import Dispatcher
from rfwarden.model.recogniser import bundled_recogniser
from rfwarden.scan.warm_up import warm_up
from rfwarden.scan.pipeline import Stream, scan_stream
from rfwarden.simulate import busy_scene

def loaded():
    values = (each for name in list(sys.modules) if "rfwarden" in name for each in vars(sys.modules[name]).values())
    return {(each.__name__, types) for each in values if isinstance(each, Dispatcher) for types in each.signatures}

warm_up(bundled_recogniser())
before = loaded()
for rate_hz, duration_s, labels in ((20e6, 0.12, None), (10e6, 0.12, ["fpv-analog", "wifi"]), (1e6, 0.3, None)):
    scene = busy_scene(1, rate_hz, duration_s=duration_s, labels=labels)
    assert list(scan_stream(Stream(scene.blocks(), rate_hz), bundled_recogniser()))
assert before and not loaded() - before, loaded() - before
"""


def test_warming_up_leaves_no_kernel_to_be_loaded():
    subprocess.run([sys.executable, "-c", _KERNELS_AFTER_WARM_UP], check=True)


def test_a_packet_does_not_collide_with_the_next_of_its_train():
    link = simulate.tuned(simulate.LINKS["expresslrs"].draw(np.random.default_rng(0), "subghz-sf7"), 915.2e6)
    scene = simulate.Scene(1e6, 915e6, 0.2, (simulate.Source(link, 15),))
    found = list(scan_stream(Stream(scene.blocks(), 1e6), bundled_recogniser()))
    assert [each.partial for each in found[:4]] == [False] * 4
