from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from remotes import record

from rfwarden.core.errors import InputError
from rfwarden.datasets.labelled import Labelled, Region
from rfwarden.datasets.splits import hold_out, partition, partition_rows, read_sites
from rfwarden.recordings import Overrides


def items(*labels):
    """Splits never read a recording, so a number stands for each. Each letter is a label."""
    return [Labelled(number, tuple(Region(label, None) for label in each)) for number, each in enumerate(labels)]


def held(sensors):
    return Counter(label for each in sensors.values() for item in each if item.held_out for label in item.labels)


@pytest.mark.parametrize("seed", range(3))
def test_a_share_of_each_label_is_held_out_but_never_its_last_recording(seed):
    sensors = {"north": items(*"aaaaabc"), "south": items(*"aaab")}
    assert held(hold_out(sensors, 0.25, np.random.default_rng(seed))) == {"a": 2, "b": 1}
    assert held(hold_out(sensors, 0, np.random.default_rng(seed))) == {}


@pytest.mark.parametrize("seed", range(3))
def test_a_recording_with_a_rare_label_stays_in_training(seed):
    marked = hold_out({"all": items("ab", "a")}, 0.5, np.random.default_rng(seed))
    assert [item.held_out for item in marked["all"]] == [False, True]


def test_each_recording_goes_to_one_sensor_and_each_label_evenly():
    sensors = partition(items(*"a" * 8, *"b" * 4), 4, np.random.default_rng(0))
    assert sorted(item.recording for each in sensors.values() for item in each) == list(range(12))
    assert [[item.labels[0] for item in each] for each in sensors.values()] == [["a", "a", "b"]] * 4


@pytest.mark.parametrize("concentration", [0.3, 10])
def test_skewed_shares_have_the_variance_of_a_dirichlet_multinomial(concentration):
    labels, each, count = np.tile(np.arange(400), 100), 100, 10
    partitions = partition_rows(labels, count, np.random.default_rng(0), concentration)
    np.testing.assert_array_equal(np.sort(np.concatenate(list(partitions.values()))), np.arange(len(labels)))
    counts = np.array([np.bincount(labels[rows], minlength=400) for rows in partitions.values()])
    total = concentration * count
    assert counts.var() == pytest.approx(each * 0.1 * 0.9 * (each + total) / (1 + total), rel=0.08)


def test_a_skewed_partition_follows_the_seed_and_leaves_most_sensors_without_some_label():
    first, again, other = (partition(items(*"abcde" * 20), 10, np.random.default_rng(seed), 0.3) for seed in (0, 0, 1))
    assert first == again != other
    assert sorted(item.recording for each in first.values() for item in each) == list(range(100))
    assert sum(len({item.labels for item in each}) < 5 for each in first.values()) > 5


def test_each_site_is_a_sensor(tmp_path):
    for stem in ("north/bell/a", "north/gate/a", "south/gate/a", ".trash/tyre/a"):
        record(tmp_path / stem, [])
    sites = read_sites(tmp_path, Overrides())
    assert {name: [item.labels[0] for item in each] for name, each in sites.items()} == {
        "north": ["bell", "gate"],
        "south": ["gate"],
    }


def test_a_recording_outside_every_site_is_not_passed_over(tmp_path):
    record(tmp_path / "north/bell/a", [])
    stray = record(tmp_path / "stray", [])
    with pytest.raises(InputError, match="belongs to no site") as caught:
        read_sites(tmp_path, Overrides())
    assert caught.value.subject == stray


def test_folders_of_labels_are_not_taken_for_sites(tmp_path):
    record(tmp_path / "bell" / "a", ["bell"])
    with pytest.raises(InputError, match="leave out --sites"):
        read_sites(tmp_path, Overrides())


@pytest.mark.parametrize("seed", range(5))
def test_copies_of_a_recording_are_held_out_together_even_at_two_sites(seed):
    copies = [replace(item, content=content) for item, content in zip(items(*"aaaa"), "wxyz", strict=True)]
    marked = hold_out({"north": copies * 2, "south": copies}, 0.25, np.random.default_rng(seed))
    assert list(Counter(i.content for each in marked.values() for i in each if i.held_out).values()) == [3]
