import json

import pytest
from waves import add_burst

from rfwarden.bench.definition import bundled, read_definition
from rfwarden.bench.runner import run_experiment
from rfwarden.bench.sensing import detection
from rfwarden.core.errors import InputError
from rfwarden.dsp.bursts import Burst

FIGURES = {
    "false-alarms": lambda result: result["streams"]["bursts"] == 0 < result["streams"]["samples"],
    "sensitivity": lambda result: sum(result["found"]["56000000"].values()) >= 7,
    "droneid": lambda result: result["decoded"]["40 MS/s"]["10"] == 1 > result["wrong_identities"],
    "remote-id": lambda result: all(row["15"] == 1 > result["wrong_identities"] for row in result["decoded"].values()),
    "burst-cost": lambda result: len(result["batched"]) == 5 and min(result["alone"].values()) > 0,
    "scan-memory": lambda result: 50 < result["short"]["peak_mb"] < 2000 and result["short"]["bursts"] > 0,
    "long-scan": lambda result: result["long"]["bursts"] == 3 * result["short"]["bursts"] > 0,
    "stand-in": lambda result: result["by_snr_db"]["12"] > 0.7,
    "branches": lambda result: min(result["links"]["mean"].values()) > 0.7,
    "busy-scenes": lambda result: result["recall_of_boxes_alone"] >= result["recall"] > 0.7,
    "modulations": lambda result: result["awgn"]["accuracy"] > 0.8,
    "quick-look": lambda result: (
        result["harmless"]["wifi"]["all"]["share"] > 0.8 and result["others"]["drones"]["all"]["share"] < 0.05
    ),
    "hoppers": lambda result: result["right"] == result["scenes"] == 1,
    "speed": lambda result: result["quiet"]["bursts_per_s"] == 0 < result["dense"]["bursts_per_s"],
    "whole-signals": lambda result: result["scenes"]["dense"]["recall_of_clear"] > 0.5,
    "detect": lambda result: result["inputs"]["short, at 2.4 MS/s"]["same"] == "yes",
    "console-cost": lambda result: all(row["polls"] and row["with_s"] > 0 for row in result["scenes"].values()),
    "interfaces": lambda result: (
        min(row["peak_mb"] for row in (*result["commands"].values(), result["busy_watch"])) > 50
    ),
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


def test_a_burst_matches_one_whole_packet_or_a_long_piece_of_a_continuous_signal():
    video, masked, faint = Burst(0, 1, 0, 8e6, 20), Burst(0.1, 1e-3, 0, 1e6, 25), Burst(0.2, 1e-3, 9e6, 1e6, 5)
    whole, split = Burst(0.3, 1e-3, 9e6, 1e6, 15), Burst(0.4, 3e-3, 9e6, 1e6, 15)
    pieces = [Burst(0.5, 0.05, 0, 7e6, 20), Burst(0.6, 1e-3, 0, 8e6, 20), Burst(0.7, 0.05, 0, 2e6, 20)]
    found = [*pieces, masked, faint, whole, whole, Burst(0.4, 1e-3, 9e6, 1e6, 15)]
    counts = detection.count_matches(found, [video, masked, faint, whole, split], 1)
    packets = {"packets": 3, "packets_found": 2, "clear_packets": 2, "clear_packets_found": 1}
    assert counts == {"bursts": 8, "unmatched": 4} | packets


@pytest.mark.parametrize(("name", "subject"), [("emitters", "--data"), ("fleet", "--data"), ("nothing", "nothing")])
def test_a_missing_benchmark_or_data_set_is_named(name, subject, tmp_path):
    with pytest.raises(InputError) as caught:
        run_experiment(name, "smoke", None, tmp_path)
    assert caught.value.subject == subject
