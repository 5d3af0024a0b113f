from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from remotes import CENTER_HZ, KNOWN, RATE_HZ, on_air, scanned
from stub_fleet import Fleet, Transparent, examples_of, named, sites

from rfwarden.core.errors import InputError
from rfwarden.datasets.cache import Cache
from rfwarden.datasets.interference import SiteRecordings
from rfwarden.datasets.labelled import read_labelled
from rfwarden.dsp.features.front_end import ExampleSet
from rfwarden.dsp.interference import Interferer
from rfwarden.federated.settings import Settings
from rfwarden.learn import personal
from rfwarden.model.file import load_model, save_model
from rfwarden.recordings import Overrides, write_sigmf

SETTINGS, CPU = Settings().changed(training={"personal_epochs": 1}), torch.device("cpu")
CARRIER = (Interferer(low_hz=1e3, high_hz=2e3, level_db=20),)
CLEAR, MUDDLED = examples_of([0, 1] * 20, 3), examples_of([0, 1] * 20, 4, heard=[1] * 40)


@pytest.fixture
def shared(monkeypatch):
    monkeypatch.setattr(personal, "Networks", lambda architecture: Transparent())
    monkeypatch.setattr(personal, "fine_tuned", lambda weights, examples, *_: weights | {"seen": examples.images})
    return Fleet(examples=sites(3, 120)).finalise()


def test_a_personal_model_follows_the_site_and_keeps_the_labels_that_it_lacks(shared):
    site = examples_of([0, 1] * 90, 7, heard=[3, 1] * 90)  # label 0 sounds different here
    model = personal.personalise(shared, site, None, SETTINGS, CPU)
    assert_allclose(model.weights["seen"], site.images)
    before, after = shared.gallery.spaces["signature"], model.gallery.spaces["signature"]
    assert_allclose(after.means[0], site.features[::2].mean(axis=0), atol=0.15)
    assert_allclose(after.means[2], before.means[2], rtol=1e-6)
    assert (after.spreads >= before.spreads).all()
    assert named(shared, 3, 0) < 0.05
    assert min(named(model, 3, 0), named(model, 2, 2)) > 0.85
    assert (model.manifest.data, model.manifest.wrong_rejections) == ("test; personal", None)


def test_the_means_follow_a_sites_shift_and_not_its_sampling_noise(shared):
    site, before = examples_of([0, 1, 2] * 6, 7), shared.gallery.spaces["signature"].means
    site = replace(site, features=before[site.labels] + 2 + np.random.default_rng(0).normal(size=site.features.shape))
    after = personal.with_own_statistics(shared, site).gallery.spaces["signature"].means
    plain = np.array([site.features[label::3].mean(axis=0) for label in range(3)])
    assert np.mean((after - before - 2) ** 2) < 0.6 * np.mean((plain - before - 2) ** 2)  # a third, in theory


def test_the_odds_of_background_keep_the_weight_that_the_thresholds_were_set_under(shared):
    private = replace(shared, gallery=replace(shared.gallery, background_weight=0.5))
    assert personal.personalise(private, CLEAR, None, SETTINGS, CPU).gallery.background_weight == 0.5


def test_a_site_with_no_examples_keeps_the_shared_model(shared):
    assert personal.personalise(shared, examples_of([]), None, SETTINGS, CPU) is shared


@dataclass
class Recorded:
    plain: ExampleSet
    filtered: ExampleSet | None

    def interferers(self):
        if self.filtered is None:
            raise InputError("take0", "is missing", "Put it back")
        return CARRIER

    def examples(self, interferers):
        return self.filtered if interferers else self.plain


@pytest.mark.parametrize(
    ("recordings", "kept"),
    [(Recorded(MUDDLED, CLEAR), CARRIER), (Recorded(CLEAR, MUDDLED), ()), (Recorded(CLEAR, None), ())],
    ids=["it helps", "it harms", "the recordings are gone"],
)
def test_the_filter_is_kept_only_where_it_helps(shared, recordings, kept):
    model = personal.personalise(shared, recordings.plain, recordings, SETTINGS, CPU)
    assert model.manifest.interferers == kept
    assert_allclose(model.weights["seen"], CLEAR.images)


def beside_carrier(stem, label, centre_hz=CENTER_HZ):
    """Record a remote, and a wandering carrier of about its power that is 12 kHz above `CENTER_HZ`."""
    samples = on_air([label] * 3, (label, stem.name))[0]
    steps = np.random.default_rng(0).normal(2 * np.pi * (CENTER_HZ + 12e3 - centre_hz) / RATE_HZ, 0.03, len(samples))
    stem.parent.mkdir(parents=True, exist_ok=True)
    return write_sigmf(stem, (samples + 2e-3 * np.exp(1j * np.cumsum(steps))).astype(np.complex64), RATE_HZ, centre_hz)


def test_a_stored_filter_gives_a_scan_the_features_of_training_at_any_tuning(model, tmp_path):
    for label in KNOWN:
        beside_carrier(tmp_path / "site" / label / "take", label)
    (tmp_path / "cache").mkdir()
    items = read_labelled(tmp_path / "site", Overrides())
    recordings = SiteRecordings(items, model.manifest, 1, 0, Cache(tmp_path / "cache"))
    [carrier] = interferers = recordings.interferers()
    assert carrier.low_hz < CENTER_HZ + 12e3 < carrier.high_hz < carrier.low_hz + 15e3

    manifest = model.manifest.model_copy(update={"interferers": interferers})
    save_model(replace(model, manifest=manifest), tmp_path / "own.rfw")
    own = load_model(tmp_path / "own.rfw")
    features = np.array([each.features for each in scanned(own, items[1].recording.path)])

    def furthest(examples):
        return max(np.abs(features - each).max(axis=1).min() for each in examples.features[examples.labels == 1])

    assert furthest(recordings.examples(interferers)) < 1e-4 < 0.1 < furthest(recordings.examples(()))

    def is_filtered(centre_hz):
        path = beside_carrier(tmp_path / str(centre_hz), "gate", centre_hz)
        return not np.array_equal(*([each.features for each in scanned(scanner, path)] for scanner in (own, model)))

    assert is_filtered(CENTER_HZ + 20e3)
    assert not is_filtered(2 * CENTER_HZ)
