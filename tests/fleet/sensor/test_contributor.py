"""What a sensor does with a server that it cannot trust."""

import pickle
import time
from dataclasses import replace

import pytest
import safetensors.numpy
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from remotes import record
from stub_fleet import key_of

from rfwarden.core.arrays import digest
from rfwarden.federated.messages import Plan, Reason, Refusal, SignedUpdate, Task
from rfwarden.federated.run_config import RunConfig, choose_start
from rfwarden.fleet.protocol import Announcement, SignedPlan
from rfwarden.fleet.sensor.contributor import Contributor
from rfwarden.fleet.sensor.local_data import LocalDataSet, Terms
from rfwarden.fleet.sensor.membership import Membership, fleet_folder
from rfwarden.model.file import pack

RUN = "0" * 32


class Marker:
    """Leaves a folder behind if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.mkdir, ()


def test_only_a_fresh_plan_that_the_fleet_signed_for_these_arrays_is_answered(fleet, tmp_path):
    record(tmp_path / "data/bell/take", ["bell"] * 2)
    settings, terms = fleet.settings().changed(training={"examples": 2}), Terms(data=tmp_path / "data", epsilon=None)
    start, folder = choose_start(settings.network, ["bell"]), fleet_folder(tmp_path / "home")
    announcement = Announcement(run=RUN, config=RunConfig(spec=start.spec, settings=settings), sensors=1)
    membership = Membership(pins=fleet.setup.pins, sensor="north", role="contribute", terms=terms)
    contributor = Contributor(announcement, membership, LocalDataSet(terms, folder), key_of("north"), folder)
    tensors = {name: value.copy() for name, value in pack(start.weights(), None).items()}
    plan, packed = (
        Plan(RUN, 0, "north", Task.TRAIN, digest(tensors), time.time() + 3600, "n"),
        safetensors.numpy.save(tensors),
    )
    code = pickle.dumps(Marker(tmp_path / "ran"))

    def order(key=fleet.key, **changes):
        return SignedPlan(plan=replace(plan, **changes)).seal(key)

    for sealed, content, reason in [
        (bytes(64) + order()[64:], packed, Reason.BAD_SIGNATURE),
        (order(Ed25519PrivateKey.generate()), packed, Reason.BAD_SIGNATURE),
        (announcement.seal(fleet.key), packed, Reason.BAD_SIGNATURE),
        (code, code, Reason.BAD_SIGNATURE),
        (order(), code, Reason.MALFORMED),
        (order(sensor="south"), packed, Reason.NO_OPEN_PLAN),
        (order(run="1" * 32), packed, Reason.NO_OPEN_PLAN),
        (order(expires_at=1), packed, Reason.EXPIRED),
        (order(), packed[:-4] + b"\1\1\1\1", Reason.WRONG_BASE),
    ]:
        with pytest.raises(Refusal, match=reason):
            contributor.answer(sealed, content)
    assert not (tmp_path / "ran").exists()
    answer = contributor.answer(order(), packed)
    assert SignedUpdate.from_bytes("north", answer).base_model == plan.base_model
    assert contributor.answer(order(), packed) is answer


def test_an_offer_changes_with_the_recordings_and_names_none(tmp_path):
    record(tmp_path / "data/bell/secret-place", ["bell"])
    data_set = LocalDataSet(Terms(data=tmp_path / "data", epsilon=None), fleet_folder(tmp_path / "home"))
    first = data_set.offer()
    assert first == data_set.offer()
    assert "secret" not in first.model_dump_json()
    record(tmp_path / "data/bell/more", ["bell"])
    assert data_set.offer().edition != first.edition
