import numpy as np
import pytest
from remotes import KNOWN, RATE_HZ, on_air, record, record_labels

from rfwarden.core.progress import silent
from rfwarden.datasets.extraction import _choose
from rfwarden.datasets.labelled import read_labelled
from rfwarden.datasets.review import review
from rfwarden.recordings import Overrides, write_sigmf


def reviewed(folder):
    items, selection = read_labelled(folder, Overrides()), []
    _choose(items, np.random.default_rng(0), silent, lambda each: selection.append((items[each.recording], each)))
    return review(selection)


def suspects(result):
    return {(each.label, s.excerpt.recording.path.stem, s.like) for each in result.labels for s in each.suspects}


def test_planted_wrong_labels_are_named_and_no_others(tmp_path):
    record_labels(tmp_path, recordings=4)
    for label, name, sender in [("gate", "a", "bell"), ("gate", "b", "bell"), ("tyre", "c", "meter")]:
        record(tmp_path / label / name, [sender] * 2)
    assert suspects(reviewed(tmp_path)) == {("gate", "a", "bell"), ("gate", "b", "bell"), ("tyre", "c", None)}


def test_two_labels_of_one_kind_raise_no_suspicion(tmp_path):
    for label, count in [("front", 4), ("back", 2)]:
        for take in range(count):
            record(tmp_path / label / f"{label}{take}", ["bell"])
    assert suspects(reviewed(tmp_path)) == set()


@pytest.mark.parametrize(
    ("everywhere", "reason"), [(True, "heard under most labels"), (False, "not typical of the label")]
)
def test_dropped_bursts_are_counted_with_their_reason(tmp_path, everywhere, reason):
    for label in KNOWN:
        for take in range(2):
            has_extra = everywhere or (label, take) == ("gate", 0)
            record(tmp_path / label / f"take{take}", [label] * 2 + ["meter"] * has_extra)
    gate = reviewed(tmp_path).labels[1]
    assert (gate.label, gate.recordings, gate.kept, gate.dropped) == ("gate", 2, 4, {reason: 1 + everywhere})


def test_silent_recordings_and_bursts_outside_annotations_are_told(tmp_path):
    samples, annotations = on_air(["bell", "gate", "gate"], 0)
    write_sigmf(tmp_path / "partly", samples, RATE_HZ, annotations=annotations[:1])
    quiet = record(tmp_path / "bell" / "quiet", [])
    result = reviewed(tmp_path)
    assert (result.unmarked, result.labels[0].kept, [each.path for each in result.labels[0].unused]) == (2, 1, [quiet])
