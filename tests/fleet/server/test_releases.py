from dataclasses import replace

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from scripted import execute

from rfwarden.core.errors import InputError
from rfwarden.federated.messages import Reason, Refusal
from rfwarden.fleet.protocol import Release, sha256
from rfwarden.fleet.sensor.sensor import Inbox
from rfwarden.fleet.server import coordinator
from rfwarden.fleet.server.coordinator import reason_to_withhold
from rfwarden.fleet.server.releases import model_content, publish, rollback
from rfwarden.model.file import load_model


def changed(model, **fields):
    return replace(model, manifest=model.manifest.model_copy(update=fields))


def with_thresholds(model, value):
    return changed(model, thresholds=dict.fromkeys(model.manifest.thresholds, value))


class Post:
    """A fleet's releases, and one sensor's inbox."""

    def __init__(self, fleet, model, folder):
        self.fleet, self.model, self.folder = fleet, model, folder
        self.inbox = Inbox(folder, "north", fleet.setup.pins.signing_key)

    def publish(self, data, clustered=()):
        clusters = dict.fromkeys(clustered, changed(self.model, data="cluster"))
        with self.fleet.database.transaction() as connection:
            publish(connection, self.fleet, changed(self.model, data=data), clusters)
        return self.latest()

    def latest(self):
        return execute(self.fleet, "SELECT statement FROM releases ORDER BY sequence")[-1][0]

    def fetch(self, hashed):
        with self.fleet.database.transaction() as connection:
            return model_content(connection, hashed)

    def accept(self, sealed):
        return self.inbox.accept(sealed, self.fetch)

    def installed(self):
        return {path.stem: load_model(path).manifest.data for path in self.folder.glob("*.rfw")}


@pytest.fixture
def post(fleet, model, tmp_path):
    return Post(fleet, model, tmp_path)


def test_a_release_is_installed_once_and_again_if_its_file_is_lost(post):
    sealed = post.publish("one", ["north"])
    assert (post.accept(sealed).version, post.accept(sealed)) == (1, None)
    (post.folder / "model.rfw").unlink()
    assert post.accept(sealed)
    assert post.installed() == {"model": "one", "cluster": "cluster"}


def test_a_signed_rollback_is_taken_and_what_it_undid_cannot_be_replayed(post, fleet):
    post.publish("one", ["south"])
    post.accept(second := post.publish("two", ["north"]))
    version, back = rollback(fleet).version, post.latest()
    assert version == post.accept(back).version == 1
    assert (post.installed(), load_model(fleet.folder / "model.rfw").manifest.data) == ({"model": "one"}, "one")
    with pytest.raises(Refusal, match=Reason.OLDER_MODEL):
        post.accept(second)
    assert post.accept(post.publish("three")).version == 3
    with pytest.raises(Refusal, match=Reason.OLDER_MODEL):
        post.accept(back)


def test_a_rollback_needs_another_version(post, fleet):
    post.publish("one")
    with pytest.raises(InputError, match="no earlier model"):
        rollback(fleet)
    post.publish("two")
    for version in (0, 2, 3):
        with pytest.raises(InputError, match="Give one of 1"):
            rollback(fleet, version)


def test_an_unsigned_altered_or_older_model_changes_nothing(post, fleet):
    first = post.publish("one")
    post.accept(post.publish("two"))
    third = post.publish("three")
    release, code = Release.unverified(third), b"cos\nsystem\n(S'false'\ntR."
    cases = [
        (bytes(64) + third[64:], post.fetch, Reason.BAD_SIGNATURE),
        (release.seal(Ed25519PrivateKey.generate()), post.fetch, Reason.BAD_SIGNATURE),
        (first.replace(b'"rollback":false', b'"rollback":true'), post.fetch, Reason.BAD_SIGNATURE),
        (third, lambda hashed: post.fetch(Release.unverified(first).sha256), Reason.ALTERED),
        (first, post.fetch, Reason.OLDER_MODEL),
        (release.model_copy(update={"version": 1}).seal(fleet.key), post.fetch, Reason.OLDER_MODEL),
        (release.model_copy(update={"sha256": sha256(code)}).seal(fleet.key), lambda _: code, Reason.MALFORMED),
    ]
    for sealed, fetch, reason in cases:
        with pytest.raises(Refusal, match=reason):
            post.inbox.accept(sealed, fetch)
        assert post.installed() == {"model": "two"}


@pytest.fixture
def few_strangers(monkeypatch):
    monkeypatch.setattr(coordinator, "_TRIALS", 1)


def test_a_model_that_is_broken_or_rejects_all_or_nothing_is_withheld(fleet, model, few_strangers):
    broken = replace(model, weights={name: value * np.nan for name, value in model.weights.items()})
    assert reason_to_withhold(model, None, fleet.setup) is None
    assert "has impossible values" in reason_to_withhold(broken, None, fleet.setup)
    assert "rejects 60% of the sensors' own" in reason_to_withhold(
        changed(model, wrong_rejections=0.6), None, fleet.setup
    )
    assert "only 0% of simulated unknown emitters" in reason_to_withhold(
        with_thresholds(model, 1e30), None, fleet.setup
    )


def test_a_model_must_be_right_on_the_operators_recordings(fleet, model, fresh_folder, few_strangers):
    setup = fleet.setup.model_copy(update={"validation": fresh_folder})
    forgetful = replace(model, gallery=replace(model.gallery, prototype_labels=np.array([0, 1, 1])))
    assert reason_to_withhold(model, model, setup) is None
    assert "right on only 0%" in reason_to_withhold(with_thresholds(model, 1e-6), None, setup)
    assert "right on 67% of the validation recordings, and the current model on 100%" in coordinator._on_validation(
        forgetful, model, setup
    )


def test_a_present_model_of_other_labels_does_not_hold_up_a_release(fleet, model, fresh_folder, few_strangers):
    setup = fleet.setup.model_copy(update={"validation": fresh_folder})
    assert reason_to_withhold(model, changed(model, labels=("a", "b", "c")), setup) is None


def test_a_rollback_never_returns_to_a_model_that_was_rolled_back(post):
    post.publish("one")
    post.publish("bad")
    assert rollback(post.fleet).version == 1
    post.publish("three")
    assert rollback(post.fleet).version == 1
