import pytest
from numpy.testing import assert_allclose
from stub_fleet import Fleet, Transparent, examples_of, named, sites

from rfwarden.federated import participant as personal


@pytest.fixture
def shared(monkeypatch):
    monkeypatch.setattr(personal, "Networks", lambda architecture: Transparent())
    return Fleet(examples=sites(3, 120)).finalise()


def test_a_personal_model_follows_the_site_and_keeps_the_labels_that_it_lacks(shared):
    site = examples_of([0, 1] * 90, 7, heard=[3, 1] * 90)  # label 0 sounds different here
    model = personal.personalise(shared, site, lambda weights, rows: weights | {"embedding.bias": rows[-8:]})
    assert model.weights["embedding.bias"][-1] == 179
    before, after = shared.gallery.spaces["signature"], model.gallery.spaces["signature"]
    assert_allclose(after.means[0], 0.9 * site.signatures[::2].mean(axis=0) + 0.1 * before.means[0], atol=1e-5)
    assert_allclose(after.means[2], before.means[2], rtol=1e-6)
    assert (after.spreads >= before.spreads).all()
    assert named(shared, 3, 0) < 0.05
    assert min(named(model, 3, 0), named(model, 2, 2)) > 0.85
    assert (model.manifest.data, model.manifest.wrong_rejections) == ("test; personal", None)


def test_a_site_with_no_examples_keeps_the_shared_model(shared):
    assert personal.personalise(shared, examples_of([]), None) is shared
