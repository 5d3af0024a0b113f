import numpy as np

from rfwarden.bench import invented
from rfwarden.bench.experiment import Setting
from rfwarden.bench.runner import run_experiment
from rfwarden.bench.trials import Trial, kept
from rfwarden.core.progress import silent


def test_a_buffer_takes_less_simulated_time_for_the_same_accuracy(tmp_path):
    result = run_experiment("stragglers", "smoke", None, tmp_path)
    waiting, buffered = result["synchronous"], result["asynchronous"]
    assert buffered["simulated_s"] < 0.6 * waiting["simulated_s"]
    assert buffered["training_bytes"] == waiting["training_bytes"] * 4 / 5
    for kind in ("network", "whole"):
        assert min(waiting[kind]["accuracy"], buffered[kind]["accuracy"]) > 3 / len(invented.KNOWN)
    assert len(list((tmp_path / "trials").iterdir())) == 2
    assert run_experiment("stragglers", "smoke", None, tmp_path) == result


def test_many_sensors_reports_the_coordinators_share_of_each_step(tmp_path):
    result = run_experiment("many-sensors", "smoke", None, tmp_path)
    assert result["sensors"] == 5
    assert all(0 < result[step]["coordinator_share"] < 1 for step in ("opening", "round", "closing"))


def test_at_smoke_scale_each_site_can_train_alone(tmp_path):
    for own in Trial().sensors(Setting("smoke", None, tmp_path, silent)).values():
        assert len(np.unique(own.labels[~own.held_out])) == len(invented.KNOWN)


def test_experiments_share_a_trial_with_the_same_facts_and_scale(tmp_path):
    def figure(experiment, scale, facts, value):
        setting = Setting(scale, None, tmp_path / experiment, silent)
        return kept(setting, experiment, facts, lambda: {"value": value})["value"]

    assert figure("one", "smoke", "a", 1) == figure("two", "smoke", "a", 2) == 1
    assert (figure("one", "smoke", "b", 3), figure("one", "default", "a", 4)) == (3, 4)


def test_a_trial_adds_to_the_changes_of_another():
    first = Trial({"training": {"rounds": 3, "proximal": 1}})
    second = first.but(training={"rounds": 4}, compression={"bits": 8})
    assert second.changes == {"training": {"rounds": 4, "proximal": 1}, "compression": {"bits": 8}}
    assert first.changes == {"training": {"rounds": 3, "proximal": 1}}
