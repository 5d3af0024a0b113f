from dataclasses import replace

import numpy as np
import pytest
from definitions import run_definition

from rfwarden.bench.definition import Context
from rfwarden.bench.fdl import paradigms
from rfwarden.bench.fdl.trials import r_squared, rounds_to_converge
from rfwarden.bench.runner import run_experiment
from rfwarden.core.progress import silent
from rfwarden.model.file import open_model

TRIALS = 'measure = "fdl.trials.trials"\ndata = "optional"\ncommon.sensors = 5\n'


def test_a_buffer_takes_less_simulated_time_for_the_same_accuracy(tmp_path):
    text = """common.settings.simulation.slow_share = 0.2
    common.settings.compression = { top_k = 1, bits = 32 }
    runs.all.validate_rounds = true
    runs.buffer.settings.federation.buffer = 4"""
    waiting, buffered = run_definition(tmp_path, TRIALS + 'common.conditions = "ordinary"\n' + text).values()
    assert buffered["simulated_s"] < 0.6 * waiting["simulated_s"]
    assert buffered["training_bytes"] == waiting["training_bytes"] * 4 / 5
    assert len(waiting["accuracies"]) == len(waiting["losses"]) == 2
    for kind in ("network", "whole"):
        assert min(waiting[kind]["accuracy"], buffered[kind]["accuracy"]) > 0.7  # chance is 1/8
        assert buffered[kind]["accuracy"] > waiting[kind]["accuracy"] - 0.06  # two of the 40 examples


def test_the_baselines_learn_without_sending_an_update(tmp_path):
    runs = """[runs]
    alone = { method = "alone" }
    zero = { method = "round-0" }"""
    alone, zero = run_definition(tmp_path, TRIALS + runs).values()
    assert alone["all_bytes"] == 0
    assert zero["whole"]["accuracy"] > 0.6
    assert 0.4 < alone["whole"]["accuracy"] < zero["whole"]["accuracy"]  # chance is 1/8, and pooling helps


def test_gossip_on_the_papers_modulations_sends_each_network_to_both_neighbours(tmp_path):
    text = """measure = "fdl.paradigms.paradigms"
    common.settings.network = { widths = [8, 8, 8, 16], depths = [1, 1, 1] }
    runs.server.settings.compression = { top_k = 1, bits = 32 }
    runs.peers.gossip = true"""
    server, peers = run_definition(tmp_path, text).values()
    assert peers["all_bytes"] == pytest.approx(2 * server["training_bytes"], rel=0.05)
    for run in (server, peers):
        assert len(run["accuracies"]) == 2
        assert run["whole"]["awgn"] > 0.6  # chance is 1/4


def test_a_window_takes_its_least_novel_burst_and_is_an_error_without_one():
    model = open_model("modulations")
    bursts = paradigms._bursts(Context(None, "smoke", None, None, silent), 1, 56, model.manifest)
    labels = [model.manifest.labels.index(label) for label in ("bpsk", "qpsk", "qam", "ofdm")]
    bursts = replace(bursts, labels=np.array(labels)[bursts.labels])
    assert len(bursts.labels) > 56  # interference is detected too
    everything = paradigms.score([model], bursts, 56)
    assert everything["whole"]["by_snr_db"]["20"] == 1
    assert paradigms.score([model, model], bursts, 56) == everything
    deaf = paradigms.score([model], bursts.take(np.flatnonzero(bursts.units < 52)), 56)  # the last four are at 20 dB
    assert deaf["whole"]["by_snr_db"]["20"] == 0.5
    assert deaf["detected"] == pytest.approx(everything["detected"] - 4 / 56)


def test_a_private_trial_learns(tmp_path, repeatable_noise):
    runs = run_definition(tmp_path, TRIALS + 'runs.private = { epsilon = 30, conditions = "ordinary", sensors = 2 }')
    assert runs["private"]["whole"]["accuracy"] > 0.6  # of 40 examples; chance is 1/8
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


def test_runs_that_are_compared_share_the_lowest_bar():
    quick, slow = [0.5, 0.7, 0.8, 0.9, 0.9, 0.9, 0.9, 0.9], [0.3, 0.5, 0.6, 0.7, 0.7, 0.7, 0.7, 0.7]
    assert (rounds_to_converge(quick), rounds_to_converge(quick, slow), rounds_to_converge(slow, quick)) == (4, 2, 4)
