from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from remotes import CENTER_HZ, RATE_HZ, on_air, record, scanned

from rfwarden.core.labels import Kind
from rfwarden.model import file
from rfwarden.model.file import load_model, open_model, save_model
from rfwarden.model.profiles import Mode, Profile
from rfwarden.recordings import Overrides, write_sigmf
from rfwarden.workflows.enrolment import enroll

SMALL = load_model(Path(__file__).parents[1] / "model" / "format_1" / "trained.rfw")


def labels(model, stem, samples, centre_hz, rate_hz=RATE_HZ):
    return {each.verdict.label for each in scanned(model, write_sigmf(stem, samples, rate_hz, centre_hz))}


def hopper(period_s, seed, rate_hz=1e6):
    """Forty FSK packets of 2 ms, over nine channels that are 90 kHz apart."""
    rng = np.random.default_rng(seed)
    samples = rng.normal(size=(round(42 * period_s * rate_hz), 2)) @ [1, 1j]
    for turn, channel in enumerate(np.resize(rng.permutation(9), 40), 1):
        hertz = (channel - 4) * 90e3 + 25e3 + 12e3 * rng.choice((-1, 1), 50).repeat(40)
        first = round(turn * period_s * rate_hz)
        samples[first : first + len(hertz)] += 4 * np.exp(2j * np.pi * np.cumsum(hertz) / rate_hz)
    return (samples / 100).astype(np.complex64)


def test_a_short_clip_teaches_its_whole_band_and_nothing_else(tmp_path):
    model = enroll(SMALL, "meter", [record(tmp_path / "a", ["meter"] * 3)], Overrides(), kind=Kind.UNSTATED)
    assert model.manifest.profiles["meter"] == Profile(modes=(Mode(bands_hz=((280e6, 470e6),)),))
    samples, _ = on_air(["meter"], 1)
    found = [labels(model, tmp_path / str(n), samples, hz) for n, hz in enumerate((CENTER_HZ, 315e6, None, 2440e6))]
    assert found == [{"meter"}, {"meter"}, {"meter"}, {None}]
    assert list(model.renamed("meter", "gas").manifest.profiles) == ["gas"]
    assert model.renamed("meter", "gas").without("gas").manifest.profiles == {}


def test_a_hopper_teaches_its_period_and_grid_and_its_confuser_is_not_named(tmp_path):
    path = write_sigmf(tmp_path / "link", hopper(6e-3, 0), 1e6, 868e6)
    model = enroll(SMALL, "quad", [path], Overrides(), kind=Kind.DRONE)
    (mode,) = model.manifest.profiles["quad"].modes
    assert (mode.channels, np.mean(mode.periods_s), np.mean(mode.spacings_hz)) == pytest.approx((9, 6e-3, 90e3), 3e-3)
    assert "quad" in labels(model, tmp_path / "same", hopper(6e-3, 1), 868e6, 1e6)
    assert "quad" not in labels(model, tmp_path / "confuser", hopper(7.3e-3, 1), 868e6, 1e6)


def test_a_copy_of_an_earlier_bundled_model_takes_todays_profiles(tmp_path, monkeypatch):
    bundled = open_model("drones")
    with monkeypatch.context() as patch:
        patch.setattr(file, "FORMAT_VERSION", 2)
        save_model(replace(bundled, manifest=bundled.manifest.model_copy(update={"profiles": {}})), tmp_path / "m")
    profiles = load_model(tmp_path / "m").manifest.profiles
    assert profiles == bundled.manifest.profiles and not profiles["frsky-accst"].covers(433e6)
