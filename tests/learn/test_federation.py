import numpy as np
import pytest
from numpy.testing import assert_allclose
from stub_fleet import LAYOUT, SPEC, Stepper, pictured, sites

from rfwarden.core.arrays import digest
from rfwarden.core.errors import InputError
from rfwarden.federated.messages import Task
from rfwarden.federated.run_config import Start
from rfwarden.federated.settings import Settings
from rfwarden.federated.state import Checkpoint
from rfwarden.learn.federation import Federation
from rfwarden.learn.peers import without_coordinator
from rfwarden.learn.trainer import TorchTrainer
from rfwarden.model.file import save_model

SENSORS = {name: pictured(own) for name, own in sites(4).items()}
STILL = dict.fromkeys(SENSORS, lambda trainer: Stepper(0.0))


def federation(checkpoint=None, attacks=None, **sections):
    settings = Settings().changed(training={"rounds": 3}).changed(**sections)
    return Federation("run", SENSORS, Start(SPEC, None), settings, 0, "cpu", checkpoint, None, attacks)


@pytest.mark.parametrize(
    "sections",
    [{}, {"aggregation": {"clusters": 2, "cluster_after": 1}, "federation": {"sensors_per_round": 3}}],
    ids=["alone", "with clusters and a schedule"],
)
def test_a_compressed_run_resumes_to_the_same_bytes(tmp_path, sections):
    def interrupt(stage, done, total):
        if done == 2:
            raise KeyboardInterrupt

    def files(result):
        for model in (result.model, *result.site_models.values()):
            save_model(model, tmp_path / "m.rfw")
            yield (tmp_path / "m.rfw").read_bytes()

    sections, checkpoint = sections | {"compression": {"top_k": 0.1, "bits": 8}}, Checkpoint(tmp_path, "run")
    with pytest.raises(KeyboardInterrupt):
        federation(checkpoint, **sections).run("test", interrupt)
    resumed, whole = federation(checkpoint, **sections).run("test"), federation(**sections).run("test")
    assert (resumed.resumed_after, whole.resumed_after) == (2, 0)
    assert list(files(resumed)) == list(files(whole))
    assert resumed.records[:2] == whole.records[:2]


def test_a_run_stops_on_convergence_and_reports_that_it_is_complete():
    seen = []
    result = federation(attacks=STILL, training={"rounds": 9, "patience": 2}).run(
        "test", lambda *step: seen.append(step)
    )
    assert sum(record.task is Task.TRAIN for record in result.records) == 3
    assert [done for stage, done, _ in seen if stage == "Training"] == [0, 1, 2, 9]


def test_the_first_sensors_by_name_are_slow_and_a_buffer_does_not_wait_for_them():
    slow = {"simulation": {"slow_share": 0.25}}
    even, waiting, buffered = (
        federation(attacks=STILL, **each).coordinator.train_round()
        for each in ({}, slow, slow | {"federation": {"buffer": 3}})
    )
    assert waiting.duration_s == pytest.approx(10 * even.duration_s)
    assert (buffered.admitted, buffered.duration_s) == (("s1", "s2", "s3"), even.duration_s)


def test_the_settings_attack_throws_fedavg_off_and_not_the_default():
    def length(rule, attack):
        aggregation, simulation = {"rule": rule, "momentum": 0}, {"attack": attack, "faulty_share": 0.25}
        coordinator = federation(aggregation=aggregation, simulation=simulation).coordinator
        before = LAYOUT.flatten(coordinator.state.shared.weights)
        coordinator.train_round()
        return np.linalg.norm(LAYOUT.flatten(coordinator.state.shared.weights) - before)

    clean = length("mean", "none")
    assert length("mean", "scaling") > 20 * clean
    assert length("filtered", "scaling") == pytest.approx(clean, rel=0.1)


def test_each_site_gets_a_model_of_its_own_and_the_shared_one_is_unchanged():
    result, plain = (federation(attacks=STILL, training={"personal_epochs": each}).run("test") for each in (1, 0))
    assert (list(result.site_models), plain.site_models) == (list(SENSORS), {})
    assert digest(result.model.weights) == digest(plain.model.weights)
    assert len({digest(model.weights) for model in (result.model, *result.site_models.values())}) == 5


def test_a_mix_is_refused_before_any_work():
    with pytest.raises(InputError, match="a round has 4"):
        federation(aggregation={"rule": "krum"})


RING = np.array([[1, 1, 0, 1], [1, 1, 1, 0], [0, 1, 1, 1], [1, 0, 1, 1]]) / 3


@pytest.mark.parametrize(("gossip", "mixing", "vectors_sent"), [(False, np.eye(4), 0), (True, RING, 2 * 4 * 2)])
def test_peers_learn_alone_or_average_with_both_neighbours(monkeypatch, gossip, mixing, vectors_sent):
    sensors, steps = {name: pictured(own) for name, own in sites(4).items()}, np.array([0.09, 0, 0, 0.009])
    stepper = Stepper(lambda plan: steps[int(plan.sensor[1])])
    monkeypatch.setattr(TorchTrainer, "train", lambda _, *given: stepper.train(*given))
    settings = Settings().changed(training={"rounds": 2}, compression={"top_k": 0.01})  # which peers do not use
    peers = without_coordinator(sensors, Start(SPEC, None), settings, gossip)
    biases = [model.weights["embedding.bias"][0] for model in peers.models.values()]
    assert_allclose(biases, mixing @ (mixing @ steps + steps), atol=1e-6)
    assert peers.sent_bytes == vectors_sent * 4 * LAYOUT.size
    for own, model in zip(sensors.values(), peers.models.values(), strict=True):
        assert_allclose(model.gallery.spaces["signature"].means[0], own.features[::3].mean(axis=0), atol=1e-5)
