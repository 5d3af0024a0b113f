"""Which bursts of a labelled recording are learned, from samples onward."""

from collections import Counter

import numpy as np
import pytest
from remotes import KNOWN, record, sender

from rfwarden.core.progress import silent
from rfwarden.datasets.extraction import _choose
from rfwarden.datasets.labelled import read_labelled
from rfwarden.recordings import Overrides

# What is on the air in a label's recording number `take`.
SCENES = {
    "alone": lambda label, take: [label] * 2,
    "a weaker neighbour": lambda label, take: [label] * 2 + [("meter", -10)] * (take == 0),
    "a stronger neighbour": lambda label, take: [label] * 2 + [("meter", 10)] * (label == "gate" and take == 0),
    "a far stronger neighbour": lambda label, take: [label] * 2 + [("meter", 35)] * (label == "gate" and take == 0),
    "a neighbour under every label": lambda label, take: [label, ("meter", 6)] * 2,
    "a neighbour while the emitter is silent": lambda label, take: [label] * 2 * (take > 0) + [("meter", 6)],
    "another class as the neighbour": lambda label, take: [label] * 2 + [("bell", 6)] * (label == "gate" and take < 2),
    "a recording of noise alone": lambda label, take: [label] * 2 * (take > 0),
}


def chosen(folder):
    """How many bursts there are of each label and true sender."""
    choices = _choose(read_labelled(folder, Overrides()), np.random.default_rng(0), silent)
    return Counter((choice.label, sender(choice.burst)) for each in choices for choice in each.values())


@pytest.mark.parametrize("scene", SCENES)
def test_only_the_labelled_emitter_is_learned(tmp_path, scene):
    sent = Counter()
    for label in KNOWN:
        for take in range(3):
            packets = SCENES[scene](label, take)
            record(tmp_path / label / f"take{take}", packets)
            sent[label, label] += packets.count(label)
    found = chosen(tmp_path)
    assert found.keys() == sent.keys()
    assert all(0.6 * count <= found[key] <= count for key, count in sent.items())


def test_annotations_sort_the_bursts_of_one_recording(tmp_path):
    record(tmp_path / "a", KNOWN * 2, annotated=True)
    assert chosen(tmp_path) == {(label, label): 2 for label in KNOWN}
