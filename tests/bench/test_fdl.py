import numpy as np
import pytest
from definitions import run_definition

from rfwarden.bench.fdl.trials import r_squared, rounds_to_converge
from rfwarden.bench.runner import run_experiment

TRIALS = 'measure = "fdl.trials.trials"\ndata = "optional"\ncommon.sensors = 5\n'


def test_a_buffer_takes_less_simulated_time_for_the_same_accuracy(tmp_path):
    text = "common.settings.simulation.slow_share = 0.2\n[runs]\nall = {}\nbuffer = { settings.federation.buffer = 4 }"
    waiting, buffered = run_definition(tmp_path, TRIALS + 'common.conditions = "ordinary"\n' + text).values()
    assert buffered["simulated_s"] < 0.6 * waiting["simulated_s"]
    assert buffered["training_bytes"] == waiting["training_bytes"] * 4 / 5
    for kind in ("network", "whole"):
        assert min(waiting[kind]["accuracy"], buffered[kind]["accuracy"]) > 0.7  # chance is 1/8
        assert buffered[kind]["accuracy"] > waiting[kind]["accuracy"] - 0.06  # two of the 40 examples


def test_gossip_sends_each_network_to_both_neighbours(tmp_path):
    runs = '[runs]\nserver = { validate_rounds = true }\ngossip = { method = "gossip" }\nzero = { method = "round-0" }'
    server, gossip, zero = run_definition(tmp_path, TRIALS + runs).values()
    assert gossip["all_bytes"] == pytest.approx(2 * server["training_bytes"], rel=0.01)
    assert len(server["accuracies"]) == len(server["losses"]) == 2
    assert min(gossip["whole"]["accuracy"], zero["whole"]["accuracy"]) > 0.6


def test_a_private_trial_learns(tmp_path, repeatable_noise):
    runs = run_definition(tmp_path, TRIALS + 'runs.private = { epsilon = 30, conditions = "ordinary", sensors = 2 }')
    assert runs["private"]["whole"]["accuracy"] > 0.7
    assert "losses" not in runs["private"]


def test_each_site_is_scored_with_its_own_model(tmp_path):
    own = 'runs.own = { sites = true, sensors = 2, conditions = "ordinary", settings.training.personal_epochs = 1 }'
    runs = run_definition(tmp_path, TRIALS + own)
    assert runs["own"]["site_models"]["whole"]["accuracy"] > 0.25  # twice chance, under interference
    shared, own = runs["own"]["whole"], runs["own"]["site_models"]["whole"]
    assert own["auroc"] != shared["auroc"]
    assert own["accuracy"] == pytest.approx(1 - (1 - own["errors_removed"]) * (1 - shared["accuracy"]), abs=1e-3)


def test_real_recordings_take_the_simulators_place_where_they_can(tmp_path, train_folder, fresh_folder):
    data = tmp_path / "data"
    data.mkdir()
    (data / "train").symlink_to(train_folder)
    (data / "test").symlink_to(fresh_folder)
    text = """common.settings.training.examples = 60
    [runs]
    plain.sensors = 2
    sites.sites = true
    private = { epsilon = 1, sensors = 2 }"""
    runs = run_definition(tmp_path, TRIALS + text, data)
    assert runs["plain"]["whole"]["accuracy"] > 0.9
    assert "simulator" in runs["sites"]["skipped"]
    assert runs["private"]["update_bytes"] > 0  # on far less data than `train` accepts


def test_jamming_lowers_accuracy_while_it_lasts(tmp_path):
    # The network is all but frozen, as a few steps of training would move its accuracy as much as the jammer does.
    text = """measure = "fdl.jamming.jamming"
    runs.frozen = { first = 2, last = 2, settings.training = { rounds = 3, learning_rate = 1e-9 } }"""
    (run,) = run_definition(tmp_path, text).values()
    assert run["accuracies"] == [run["before"], run["jammed"], run["after"]]
    assert run["jammed"] < run["before"] == run["after"]


def test_many_sensors_reports_the_coordinators_share_of_each_step(tmp_path):
    result = run_experiment("many-sensors", "smoke", None, tmp_path)
    assert result["sensors"] == 5
    assert all(0 < result["steps"][step]["coordinator_share"] < 1 for step in ("opening", "round", "closing"))


def test_only_a_loss_that_falls_as_the_inverse_root_fits_it_exactly():
    rounds = np.arange(1, 31)
    assert r_squared(0.2 + 3 / np.sqrt(rounds)) == pytest.approx(1)
    assert r_squared(3 - rounds / 20) < 0.7


def test_a_run_has_converged_once_it_is_within_a_point_of_its_end():
    assert rounds_to_converge([0.5, 0.88, 0.895, 0.9, 0.9, 0.9, 0.9, 0.9]) == 3
