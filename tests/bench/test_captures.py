import os
from pathlib import Path

import numpy as np
import pytest

from rfwarden import simulate as sim
from rfwarden.bench.runner import run_experiment
from rfwarden.bench.sensing import captures
from rfwarden.core.errors import InputError

HEADING = "file,flags,link,modulation,emitters\n"


@pytest.fixture(scope="module")
def real():
    if not (folder := os.environ.get("RFWARDEN_RECORDINGS")):
        pytest.skip("RFWARDEN_RECORDINGS is not set")
    return captures.read_captures(Path(folder, "wideband"))


def test_right_and_wrong_answers_are_counted(tmp_path):
    rng = np.random.default_rng(0)
    beacon = sim.broadcast("droneid", sim.Flight(), rng, 2431e6)
    scene = sim.Scene(20e6, 2431e6, beacon.first_s + 3e-3, (sim.Source(beacon, 30),))
    sim.write_scene(scene, tmp_path / "beacon")
    rng.standard_normal(20_000, np.float32).tofile(tmp_path / "noise.bin")
    rows = "beacon.sigmf-meta,,dji-droneid,,1\nbeacon.sigmf-meta,,other|lte,,3\n"
    (tmp_path / "truth.csv").write_text(f"{HEADING}{rows}noise.bin,--format cf32 --rate 1M,other,unknown,\n")
    result = run_experiment("captures", "smoke", tmp_path, tmp_path / "out")
    wrong = {"captures": 1, "right": 0, "mistaken_for": ["dji-droneid"], "with_a_drone_burst": 1}
    assert result["links"]["other or lte"] == wrong
    assert result["links"]["all"] == wrong | {"captures": 3, "right": 2, "with_a_drone_burst": 2}
    assert result["modulations"]["all"] == {"captures": 1, "right": 0, "mistaken_for": ["no burst"]}
    assert result["tracks"] == {"captures": 2, "emitters": 4, "tracks": 2, "exact": 1, "largest_error": 2}
    assert sim.Flight().serial not in (tmp_path / "out" / "captures.json").read_text()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "cannot be read"),
        ("file,link\na.cu8,wifi\n", "lacks a column"),
        (f"{HEADING}a.cu8,--gain 3,wifi,,\n", "wrong row for 'a.cu8'"),
        (f"{HEADING}a.cu8,--rate,wifi,,\n", "wrong row"),
        (f"{HEADING}a.cu8,,wifi,,two\n", "wrong row"),
    ],
)
def test_a_mistake_in_the_table_is_named(text, words, tmp_path):
    if text:
        (tmp_path / "truth.csv").write_text(text)
    with pytest.raises(InputError, match=words):
        captures.read_captures(tmp_path)


def test_real_links_are_named_and_harmless_signals_are_not_called_drones(real):
    links = captures.score_links(real)["links"]
    for truth in links.keys() - {"all"}:
        row = links[truth]
        assert truth.startswith("other") or row["right"] == row["captures"], truth
        assert row["with_a_drone_burst"] == row["captures"] * truth.startswith(("dji-", "fpv-")), truth


def test_real_modulations_are_named(real):
    total = captures.score_modulations(real)["modulations"]["all"]
    assert total["right"] >= 0.9 * total["captures"]


def test_each_real_droneid_burst_is_found_once_and_read(real):
    figures = captures.score_droneid(real)["droneid"]
    assert figures["bursts"] == figures["found_once"] == figures["decoded"] == 4
    assert figures["worst_iou"] > 0.8


def test_nine_in_ten_real_droneid_bursts_are_read_at_minus_1_db(real, monkeypatch):
    monkeypatch.setattr(captures, "_SNRS_DB", (-1,))
    figures = captures.droneid_in_noise(real)["in_noise"]["-1 dB"]
    assert figures["bursts"] == 30
    assert 27 <= figures["decoded"] <= 30
