from dataclasses import replace

import pytest
from remotes import KNOWN, TINY, record, record_labels, scanned, sender

from rfwarden.core.arrays import digest
from rfwarden.core.errors import InputError
from rfwarden.federated.messages import Task
from rfwarden.learn.training import TrainOptions, train
from rfwarden.model.file import load_model
from rfwarden.workflows.enrolment import enroll


@pytest.fixture
def options(tmp_path, tiny_config):
    return TrainOptions(config=tiny_config, device="cpu", home=tmp_path / "home")


def configured(options, tmp_path, text):
    (tmp_path / "settings.toml").write_text(text)
    return replace(options, config=tmp_path / "settings.toml")


def answers(model, tmp_path, field):
    """For one fresh packet of each known remote."""
    found = scanned(model, record(tmp_path / "fresh", KNOWN))
    assert tuple(sender(each.burst) for each in found) == KNOWN
    return tuple(getattr(each.verdict, field) for each in found)


def test_known_remotes_are_named_and_strangers_rejected(tmp_path, model):
    found = scanned(model, record(tmp_path / "a", [*KNOWN, "meter", "alarm"]))
    assert [each.verdict.label for each in found] == [*KNOWN, None, None]
    assert model.manifest.wrong_rejections is not None


def test_the_same_seed_gives_the_same_bytes(tmp_path, train_folder, options, model_path):
    train(train_folder, tmp_path / "m.rfw", replace(options, sensors=2))
    assert (tmp_path / "m.rfw").read_bytes() == model_path.read_bytes()


def test_the_network_itself_learns_across_two_sensors(tmp_path, train_folder, options):
    """The features alone name these remotes, so only the rounds show whether the network learns. Chance is a third."""
    options = configured(replace(options, sensors=2), tmp_path, TINY.replace("rounds = 2", "rounds = 7"))
    records = train(train_folder, tmp_path / "m.rfw", options).records
    first, *_, last = (record for record in records if record.task is Task.TRAIN)
    assert first.claimed_accuracy < 0.6 < 0.85 < last.claimed_accuracy


def test_another_seed_gives_other_weights(tmp_path, train_folder, options, model):
    other = train(train_folder, tmp_path / "m.rfw", replace(options, sensors=2, seed=1)).model
    assert digest(other.weights) != digest(model.weights)


def test_an_interrupted_run_resumes_to_the_same_bytes(tmp_path, train_folder, options, model_path):
    def interrupt(stage, done, total):
        if (stage, done) == ("Training", 1):
            raise KeyboardInterrupt

    out, options = tmp_path / "m.rfw", replace(options, sensors=2)
    with pytest.raises(KeyboardInterrupt):
        train(train_folder, out, options, interrupt)
    assert not out.exists()
    result = train(train_folder, out, options)
    assert result.resumed_after == 1
    assert [record.round for record in result.records if record.task is Task.TRAIN] == [0, 1]
    assert out.read_bytes() == model_path.read_bytes()
    assert list((options.home / "checkpoints").iterdir()) == []


def test_sites_may_lack_classes_or_hear_nothing(tmp_path, options):
    record_labels(tmp_path / "data/north", ["bell", "gate"])
    record_labels(tmp_path / "data/south", ["gate", "tyre"], prefix="south")
    record(tmp_path / "data/west/gate/quiet", [])
    result = train(tmp_path / "data", tmp_path / "m.rfw", replace(options, sites=True))
    assert {record.admitted for record in result.records} == {("north", "south", "west")}
    assert answers(result.model, tmp_path, "nearest") == KNOWN


def test_one_annotated_recording_is_enough(tmp_path, options):
    path = record(tmp_path / "data", KNOWN * 4, annotated=True)
    model = train(path, tmp_path / "m.rfw", options).model
    assert model.manifest.wrong_rejections is None
    assert answers(model, tmp_path, "nearest") == KNOWN


def test_one_label_is_enough(tmp_path, options):
    model = train(record_labels(tmp_path / "data", ["gate"], 3), tmp_path / "m.rfw", options).model
    assert answers(model, tmp_path, "label") == (None, "gate", None)


@pytest.mark.parametrize("quiet", ["a", "b"])
def test_a_label_with_bursts_in_one_recording_is_learned_whichever_is_held_out(tmp_path, options, quiet):
    record_labels(tmp_path / "data", ["bell", "gate"])
    for name in "ab":
        record(tmp_path / "data/tyre" / name, [] if name == quiet else ["tyre"] * 3)
    assert answers(train(tmp_path / "data", tmp_path / "m.rfw", options).model, tmp_path, "nearest") == KNOWN


@pytest.mark.parametrize(
    ("extra", "remedy"),
    [
        ("optimiser = 'sgd'\nlearning_rate = 1e4", "lower training.learning_rate"),
        ("[federation]\nmost_examples = 1", "Raise federation.most_examples"),
    ],
)
def test_a_round_with_no_admitted_update_says_what_to_change(tmp_path, fresh_folder, options, extra, remedy):
    with pytest.raises(InputError, match=remedy):
        train(fresh_folder, tmp_path / "m.rfw", configured(options, tmp_path, TINY + extra))
    assert not (tmp_path / "m.rfw").exists()


def test_the_papers_recipe_trains_its_network_and_scans_whole_windows(tmp_path, options):
    for number in range(7):
        record(tmp_path / "data" / f"class{number}" / f"take{number}", [KNOWN[number % 3]])
    options = configured(replace(options, recipe="paper"), tmp_path, "training.rounds = 1")
    notes = []
    train(tmp_path / "data", tmp_path / "m.rfw", options, notify=notes.append)
    assert any("too few to learn from scratch" in each for each in notes)
    model = load_model(tmp_path / "m.rfw")
    with pytest.raises(InputError, match="can only scan and evaluate"):
        enroll(model, "new", [record(tmp_path / "new", ["meter"])])
    assert sum(value.size for name, value in model.weights.items() if ".running_" not in name) == 358_023
    found = scanned(model, record(tmp_path / "fresh", ["bell"]))
    assert [each.burst.start_s for each in found] == pytest.approx([n * 16_384 / 250e3 for n in range(3)])


def test_a_scan_gives_the_papers_network_the_windows_that_it_has_fitted(tmp_path, options):
    """This recipe has no features to lean on, so an untrained network gets about a third right."""
    paths = [record(tmp_path / "data" / label / str(take), [(label, 20)]) for label in KNOWN for take in range(4)]
    text = """
        network = {widths = [8, 8, 8, 16], depths = [1, 1, 1]}
        training = {rounds = 2, local_steps = 25, batch_size = 8, optimiser = "adamw", learning_rate = 5e-3}
        verdict = {held_out = 0}
    """
    options = configured(replace(options, recipe="paper"), tmp_path, text)
    model = train(tmp_path / "data", tmp_path / "m.rfw", options).model
    assert sum(scanned(model, path)[0].verdict.nearest == path.parent.name for path in paths) >= 11


def test_the_recipe_windows_names_fresh_recordings_and_keeps_its_front_end(tmp_path, options):
    for label in KNOWN:
        for take in range(4):
            record(tmp_path / "data" / label / str(take), [(label, 20)])
    text = """
        network = {widths = [8, 8, 16, 16], depths = [1, 1, 1]}
        training = {rounds = 1, local_steps = 200, batch_size = 8}
        verdict = {held_out = 0}
    """
    train(tmp_path / "data", tmp_path / "m.rfw", configured(replace(options, recipe="windows"), tmp_path, text))
    model = load_model(tmp_path / "m.rfw")
    assert model.manifest.front_end.image == "log-power"
    fresh = [scanned(model, record(tmp_path / "fresh" / label, [(label, 20)]))[0] for label in KNOWN]
    assert tuple(each.verdict.nearest for each in fresh) == KNOWN
