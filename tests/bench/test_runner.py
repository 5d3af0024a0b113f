import json

import pytest
from waves import add_burst

from rfwarden.bench.definition import bundled, read_definition
from rfwarden.bench.runner import run_experiment
from rfwarden.bench.sensing import detection
from rfwarden.core.errors import InputError

FIGURES = {
    "false-alarms": lambda result: result["streams"]["bursts"] == 0 < result["streams"]["samples"],
    "sensitivity": lambda result: sum(result["found"]["56000000"].values()) >= 7,
    "burst-cost": lambda result: len(result["batched"]) == 5,
    "scan-memory": lambda result: 0 < result["short"]["peak_mb"] < 2000,
    "long-scan": lambda result: result["long"]["bursts"] == 3 * result["short"]["bursts"] > 0,
    "stand-in": lambda result: result["by_snr_db"]["12"] > 0.7,
    "busy-scenes": lambda result: result["recall_of_boxes_alone"] >= result["recall"] > 0.5,
    "held-out": lambda result: 0 <= result["mean"]["auroc"] <= 1,
    "modulations": lambda result: result["awgn"]["accuracy"] > 0.8,
    "hoppers": lambda result: result["right"] == result["scenes"] == 1,
    "speed": lambda result: result["quiet"]["bursts_per_s"] == 0 < result["typical"]["bursts_per_s"],
}


@pytest.mark.parametrize("name", FIGURES)
def test_a_benchmark_runs_at_smoke_scale_and_writes_its_figures(name, tmp_path):
    run_experiment(name, "smoke", None, tmp_path)
    assert FIGURES[name](json.loads((tmp_path / f"{name}.json").read_text()))
    rows = [line for line in (tmp_path / f"{name}.md").read_text().splitlines() if line.startswith("| ")]
    assert any(character.isdigit() for character in rows[-1].split("|")[-2])
    assert (tmp_path / f"{name}.png").exists() == bool(read_definition(bundled()[name]).plots)


def test_false_alarms_are_counted_where_there_are_some(tmp_path, monkeypatch):
    def with_a_burst(samples, slope_db):
        return add_burst(samples, len(samples) // 2, len(samples) // 50, 0.2, 0.1, 20)

    monkeypatch.setattr(detection, "tilted", with_a_burst)
    assert run_experiment("false-alarms", "smoke", None, tmp_path)["streams"]["bursts"] >= 6  # one for each case


@pytest.mark.parametrize(("name", "subject"), [("emitters", "--data"), ("fleet", "--data"), ("nothing", "nothing")])
def test_a_missing_benchmark_or_data_set_is_named(name, subject, tmp_path):
    with pytest.raises(InputError) as caught:
        run_experiment(name, "smoke", None, tmp_path)
    assert caught.value.subject == subject
