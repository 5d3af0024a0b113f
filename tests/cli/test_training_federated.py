import json

import numpy as np
import pytest
from matplotlib.image import imread
from remotes import KNOWN, TINY, record, record_labels, scanned

from rfwarden.cli.training import say_trained
from rfwarden.federated.messages import RoundRecord, Task
from rfwarden.learn.federation import Federated
from rfwarden.model.file import load_model, open_model

FEW = TINY.replace("examples = 192", "examples = 48").replace("[aggregation]\nmomentum = 0\n", "")


@pytest.fixture
def train(rfwarden, tmp_path, train_folder):
    def run(extra, *options, folder=train_folder):
        (tmp_path / "c.toml").write_text(FEW + extra)
        return rfwarden("train", folder, "--out", "m.rfw", "--config", "c.toml", *options)

    return run


def test_the_record_has_each_round_with_its_accuracy_on_the_validation_recordings(train, tmp_path, fresh_folder):
    extra = "[aggregation]\nweights = 'performance'\n[compression]\nbits = 8"
    assert train(extra, "--sensors", 2, "--validation", fresh_folder, "--record", "run/one").status == 0
    lines = [json.loads(line) for line in (tmp_path / "run/one/rounds.jsonl").read_text().splitlines()]
    assert [line["task"] for line in lines[:3]] == ["train", "train", "statistics"]
    size = sum(value.size for value in load_model(tmp_path / "m.rfw").weights.values())
    for number, line in enumerate(lines[:2]):
        assert (line["round"], line["admitted"], line["refused"]) == (number, ["sensor-1", "sensor-2"], [])
        assert line["staleness"] == {"sensor-1": 0, "sensor-2": 0}
        assert 0.3 * size < line["upload_bytes"]["sensor-1"] < 1.2 * size
        assert 18 * line["accuracy"] == pytest.approx(round(18 * line["accuracy"]))  # of 18 bursts
    pixels = np.rint(255 * imread(tmp_path / "run/one/rounds.png")[..., :3])
    assert (pixels == (0x00, 0x72, 0xB2)).all(axis=2).mean() > 0.1  # the whole panel of updates says "used"


@pytest.mark.parametrize(
    ("extra", "kind"),
    [("personal_epochs = 1", "personal"), ("[aggregation]\nclusters = 2\ncluster_after = 1", "a cluster of 1")],
)
def test_each_sensor_gets_a_model_file_that_names_the_remotes(train, tmp_path, extra, kind):
    outcome, fresh = train(extra, "--sensors", 2), record(tmp_path / "fresh", KNOWN)
    paths = sorted(tmp_path.glob("m.*.rfw"))
    assert [path.name for path in paths] == ["m.sensor-1.rfw", "m.sensor-2.rfw"]
    assert paths[0].read_bytes() != paths[1].read_bytes()
    for path in paths:
        assert f"Wrote {path.name}, {kind}." in outcome.out
        assert tuple(each.verdict.nearest for each in scanned(load_model(path), fresh)) == KNOWN


def test_a_mislabelling_sensor_is_named_and_the_model_is_right(train, tmp_path):
    outcome = train("[verdict]\nheld_out = 0\n[simulation]\nattack = 'label-flip'", "--sensors", 4)
    assert "from sensor-4: its labels disagree with the other sensors'" in outcome.out
    found = scanned(load_model(tmp_path / "m.rfw"), record(tmp_path / "fresh", KNOWN))
    assert tuple(each.verdict.nearest for each in found) == KNOWN


def test_a_skew_that_leaves_sensors_with_nothing_still_trains(train, tmp_path):
    assert train("[simulation]\nlabel_skew = 0.001", "--sensors", 5).status == 0
    found = scanned(load_model(tmp_path / "m.rfw"), record(tmp_path / "fresh", KNOWN))
    assert tuple(each.verdict.nearest for each in found) == KNOWN


@pytest.mark.parametrize(
    ("extra", "options", "message"),
    [
        ("[aggregation]\nweights = 'performance'", [], ("aggregation.weights", "own recordings", "--validation DIR")),
        ("[aggregation]\nrule = 'krum'", ["--sensors", 2], ("aggregation.rule", "needs 5 updates", "more sensors")),
        ("", ["--record", "c.toml"], ("c.toml", "cannot be made", "--record")),
    ],
)
def test_what_cannot_work_is_refused_before_any_work(train, tmp_path, extra, options, message):
    train(extra, *options, "--home", "h").assert_refused(*message)
    assert [path.name for path in tmp_path.iterdir()] == ["c.toml"]


def test_validation_recordings_of_other_labels_are_refused(train, tmp_path):
    record_labels(tmp_path / "other", ["alarm"], 1)
    train("", "--validation", "other").assert_refused("other", "no burst with a label", "DIR/label/recording")


def test_sites_cannot_be_dealt_a_skew(train, tmp_path):
    record_labels(tmp_path / "sites/north", ["bell"], 1)
    outcome = train("[simulation]\nlabel_skew = 0.3", "--sites", folder="sites")
    outcome.assert_refused("simulation.label_skew", "each site has its own", "--sensors")


def test_a_sites_model_does_not_replace_another_kind_of_thing(train, tmp_path):
    (tmp_path / "m.sensor-2.rfw").mkdir()
    train("personal_epochs = 1", "--sensors", 2).assert_refused("m.sensor-2.rfw", "is not a model", "new file name")


def test_the_summary_names_only_what_the_model_went_without(tmp_path, capsys):
    tasks = Task.STATISTICS, Task.TRAIN, Task.TRAIN, Task.STATISTICS, Task.SCORES, Task.STATISTICS, Task.STATISTICS
    records = [
        RoundRecord(0, task, (), (), (), (), {}, {}, 0, {sensor: "why"})
        for task, sensor in zip(tasks, "abbaacd", strict=True)
    ]
    say_trained(Federated(open_model("drones"), {}, records, 0), tmp_path / "m.rfw")
    lines = [line for line in capsys.readouterr().out.splitlines() if "why" in line]
    assert lines == ["Left out 2 updates from b: why.", "Left out the class statistics from c: why."]
