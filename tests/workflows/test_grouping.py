import gzip
import json
import shutil
from collections import Counter

import numpy as np
import pytest
from remotes import CENTER_HZ, KNOWN, RATE_HZ, on_air, record, sender
from scipy.io import wavfile

from rfwarden.core.errors import InputError
from rfwarden.core.progress import silent
from rfwarden.datasets.extraction import _choose
from rfwarden.datasets.labelled import read_labelled
from rfwarden.datasets.splits import identified, refuse_two_labels
from rfwarden.recordings import GENERATOR, Annotation, Overrides, open_recording, write_sigmf
from rfwarden.recordings.clips import burst_comment
from rfwarden.workflows.enrolment import emitter_regions
from rfwarden.workflows.grouping import group


def pile(folder, kinds=KNOWN, each=2):
    for kind in kinds:
        for take in range(each):
            record(folder / f"{kind}{take}", [kind] * 2)
    return folder


def name_folders(result, out):
    for each in result.groups:
        (out / each.name).rename(out / sender(each.members[0].bursts[0]))


def learned(out):
    """How many bursts `train` would take of each label and true sender."""
    items = identified(read_labelled(out, Overrides()))
    refuse_two_labels(items)
    choices = _choose(items, np.random.default_rng(0), silent)
    return Counter((choice.label, sender(choice.burst)) for each in choices for choice in each.values())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_renamed_folders_train_each_emitter_of_a_recording_under_its_own_name(tmp_path):
    data, out = pile(tmp_path / "in"), tmp_path / "out"
    record(data / "both", ["bell", "gate", "bell", "gate"])
    record(data / "labelled", ["tyre"] * 2, annotated=True)
    record(data / "quiet", [])
    (data / "broken.sigmf-meta").write_text("{")
    before = contents(data)
    result = group(str(data), str(out))
    placed = {each.path.stem: each.groups for each in result.recordings}
    assert len(result.groups) == 3
    assert {*placed["both"]} == {*placed["bell0"], *placed["gate1"]}
    assert (result.empty, [each.subject.name for each in result.errors]) == (
        [data / "quiet.sigmf-meta"],
        ["broken.sigmf-meta"],
    )
    assert contents(data) == before
    assert all(path.is_symlink() for path in out.rglob("*.sigmf-data"))
    name_folders(result, out)
    (out / "tyre").rename(out / "car")  # the folder wins over the label that the original has
    assert learned(out) == {("bell", "bell"): 6, ("gate", "gate"): 6, ("car", "tyre"): 6}
    regions = emitter_regions(open_recording(out / "gate" / "both.sigmf-meta"), "gate")
    assert [sender(region.box) for region in regions] == ["gate"] * 2


def test_a_loud_neighbour_in_every_recording_is_not_their_main_emitter(tmp_path):
    kinds = "alarm", "bell", "gate"
    for kind in kinds:
        for take in range(2):
            record(tmp_path / "in" / f"{kind}{take}", [kind, ("meter", 8)])
    result = group(tmp_path / "in", tmp_path / "out")
    senders = {each.name: sender(each.members[0].bursts[0]) for each in result.groups}
    assert [[senders[name] for name in each.groups] for each in result.recordings] == [
        [kind, "meter"] for kind in kinds for _ in range(2)
    ]


def test_only_its_own_track_counts_in_a_clip(tmp_path):
    samples, (own, _) = on_air(["bell", ("meter", 10)], 0)
    box = Annotation(own.start_sample, own.sample_count, -60e3, 60e3, "wifi", GENERATOR, burst_comment(0, 0))
    result = group(write_sigmf(tmp_path / "clip", samples, RATE_HZ, CENTER_HZ, [box]), tmp_path / "out")
    name_folders(result, tmp_path / "out")
    assert learned(tmp_path / "out") == {("bell", "bell"): 1}


def write_raw(path, samples):
    path.write_bytes((gzip.compress if path.suffix == ".gz" else bytes)(samples.tobytes()))


def write_wav(path, samples):
    wavfile.write(path, 48_000, samples.view(np.float32).reshape(-1, 2))


def write_portapack(path, samples):
    (samples.view(np.float32) * 2**20).astype("<i2").tofile(path)
    path.with_suffix(".TXT").write_text("sample_rate=250000\ncenter_frequency=433920000\n")


FLAGS = Overrides(sample_rate_hz=RATE_HZ, center_frequency_hz=868e6)


@pytest.mark.parametrize("packets", [["bell"], ["bell", "gate"]])
@pytest.mark.parametrize(
    ("name", "write", "overrides", "copied"),
    [
        ("g1_433.92M_250k.cf32", write_raw, Overrides(), 0),
        ("g1_433.92M_1000k.cf32", write_raw, FLAGS, 0),
        ("capture.cf32.gz", write_raw, FLAGS, 0),
        ("capture", write_raw, Overrides("cf32", RATE_HZ), 0),
        ("capture.npy", np.save, FLAGS, 0),
        ("BBD_0001.C16", write_portapack, Overrides(), 0),
        ("capture.wav", write_wav, FLAGS, 1),
        ("g1_250k.cf32", write_raw, Overrides(swap_iq=True), 1),
    ],
)
def test_a_member_opens_without_flags_as_it_did_with_them(tmp_path, name, write, overrides, copied, packets):
    write(tmp_path / name, on_air(packets, 0)[0])
    result = group(tmp_path / name, tmp_path / "out", overrides)
    name_folders(result, tmp_path / "out")
    (item,) = read_labelled(tmp_path / "out", Overrides())
    facts = [
        (each.content_hash(), each.sample_rate_hz, each.center_frequency_hz, each.flaws)
        for each in (item.recording, open_recording(tmp_path / name, overrides))
    ]
    assert (facts[0], item.labels, result.copied) == (facts[1], tuple(packets), copied)
    assert group(tmp_path / name, tmp_path / "out", overrides).already_placed == 1


def test_a_second_run_leaves_all_folders_alone_and_adds_only_new_recordings(tmp_path):
    data = pile(tmp_path / "in", ["bell", "gate"])
    out = data / "groups"
    result = group(data, out)
    (out / result.recordings[0].group).rename(out / "door")
    (out / "door" / "notes.txt").write_text("mine")
    before = contents(out)
    record(data / "new", ["bell"] * 2)
    again = group(data, out)
    (added,) = [each for each in again.groups if each.like]
    assert [each.group for each in again.recordings] == ["door", "door", *[result.recordings[2].group] * 2, added.name]
    assert (added.like, again.already_placed) == ("door", 4)
    assert {path: content for path, content in contents(out).items() if path.parent.name != added.name} == before


def test_recordings_of_one_name_all_stay_and_each_counts_once(tmp_path):
    for day in "abc":
        record(tmp_path / "in" / day / "take", ["bell"] * "_abc".index(day))
    both_halves = sorted((tmp_path / "in" / "a").iterdir())
    result = group([*both_halves, tmp_path / "in"], tmp_path / "out")
    name_folders(result, tmp_path / "out")
    shutil.copytree(tmp_path / "out", tmp_path / "kept")  # with the links followed
    shutil.rmtree(tmp_path / "in")
    assert (len(result.recordings), learned(tmp_path / "kept")) == (3, {("bell", "bell"): 6})


def test_the_marks_are_valid_sigmf(tmp_path):
    validate = pytest.importorskip("sigmf.validate").validate
    write_raw(tmp_path / "a.cf32", on_air(["bell", "gate"], 0)[0])
    group(tmp_path / "a.cf32", tmp_path / "out", FLAGS)
    documents = [json.loads(path.read_text()) for path in (tmp_path / "out").rglob("*.sigmf-meta")]
    assert [len(each["annotations"]) for each in documents] == [1, 1]
    for each in documents:
        validate(each)


@pytest.mark.parametrize(("out", "words"), [(".", "a folder of its own"), ("in/bell0.sigmf-meta", "cannot be made")])
def test_a_wrong_out_is_refused(tmp_path, out, words):
    before = contents(pile(tmp_path / "in", ["bell"], 1))
    with pytest.raises(InputError, match=words):
        group(tmp_path / "in", tmp_path / out)
    assert contents(tmp_path) == before


def test_an_interrupted_run_leaves_nothing(tmp_path):
    def interrupt(stage, done, total):
        if stage == "Writing folders":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        group(pile(tmp_path / "in", ["bell"]), tmp_path / "out", progress=interrupt)
    assert not list((tmp_path / "out").iterdir())
