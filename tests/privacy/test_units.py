import hashlib
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from remotes import CENTER_HZ, KNOWN, RATE_HZ, SLOT, on_air, record
from stub_fleet import SPEC

from rfwarden.core.errors import InputError
from rfwarden.core.progress import silent
from rfwarden.datasets.cache import Cache
from rfwarden.datasets.labelled import Labelled, read_labelled
from rfwarden.privacy.accountant import Unit
from rfwarden.privacy.units import labels_by_unit, partition_pieces, pieces_of, private_examples
from rfwarden.recordings import Overrides, open_recording, write_sigmf
from rfwarden.recordings.recording import Segment

SLOT_S = SLOT / RATE_HZ
SAMPLES = on_air(["bell"] * 3, 0)[0]


@pytest.fixture
def item(tmp_path):
    def make(name, samples=SAMPLES, rate_hz=RATE_HZ, label="bell"):
        path = write_sigmf(tmp_path / name, samples, rate_hz, CENTER_HZ, ())
        return Labelled.whole(open_recording(path, Overrides()), label)

    return make


@pytest.fixture
def examples(tmp_path):
    (tmp_path / "cache").mkdir()
    return lambda items, unit_s=None: private_examples(
        pieces_of(items, unit_s), SPEC, Cache(tmp_path / "cache"), silent
    )


def assert_same(first, second):
    for name in ("images", "features", "labels"):
        assert_array_equal(getattr(first, name), getattr(second, name))


def test_a_recording_is_one_unit_named_by_its_samples_with_nothing_augmented_or_held_out(item, examples):
    found, units = examples([item("a")])
    assert units == [Unit(hashlib.sha256(SAMPLES.tobytes()).hexdigest(), 0, 4 * SLOT)]
    assert (found.units.tolist(), found.held_out.any()) == ([0] * 3, False)


def test_copies_are_one_unit_under_any_name_label_or_container(item, examples, tmp_path):
    SAMPLES.tofile(tmp_path / "raw.cf32")
    raw = open_recording(tmp_path / "raw.cf32", Overrides(None, RATE_HZ, None))
    items = [item("a"), item("b", label="gate"), Labelled.whole(raw, "bell")]
    found, units = examples(items)
    assert (len(units), found.units.tolist()) == (1, [0] * 9)
    assert labels_by_unit(pieces_of(items, None)) == {units[0]: {"bell", "gate"}}
    assert sorted(map(len, partition_pieces(pieces_of(items, None), 5).values())) == [0, 0, 0, 0, 3]


def test_a_copy_with_another_rate_or_a_unit_too_short_is_refused(item):
    with pytest.raises(InputError, match=r"b\.sigmf-meta: is a copy of another recording, with another rate"):
        pieces_of([item("a"), item("b", rate_hz=2 * RATE_HZ)], SLOT_S)
    with pytest.raises(InputError, match=r"privacy\.unit_s: is 250 samples"):
        pieces_of([item("a")], 0.001)


@pytest.mark.parametrize("rest", [1, 100, 5000])
def test_declared_units_cover_each_sample_once_however_short_the_last(item, examples, rest):
    found, units = examples([item("a", SAMPLES[: 2 * SLOT + rest])], SLOT_S)
    assert [(each.start, each.stop) for each in units] == [(0, SLOT), (SLOT, 2 * SLOT), (2 * SLOT, 2 * SLOT + rest)]
    assert found.units.tolist() == [0, 1]


def test_each_stretch_takes_the_annotations_that_fall_in_it(tmp_path, examples):
    record(tmp_path / "data/a", KNOWN, annotated=True)
    items = read_labelled(tmp_path / "data", Overrides())
    assert list(labels_by_unit(pieces_of(items, SLOT_S)).values()) == [{label} for label in KNOWN]
    found, _ = examples(items, SLOT_S)
    assert found.labels.tolist() == found.units.tolist() == [0, 1, 2]


def test_other_recordings_do_not_affect_a_recordings_examples(item, examples):
    busy = item("busy", on_air(["bell", "gate", "gate"], 1)[0])
    together, _ = examples([item("a"), item("b", on_air(["bell"] * 2, 2)[0]), busy])
    assert_same(together.take(np.flatnonzero(together.units == 2)), examples([busy])[0])


def test_nor_do_the_stretches_around_a_stretch(item, examples):
    loud = 300 * on_air(["tyre"] * 3, 3)[0]
    loud[SLOT : 2 * SLOT] = SAMPLES[SLOT : 2 * SLOT]
    first, second = (examples([each], SLOT_S)[0] for each in (item("a"), item("b", loud)))
    assert first.units.tolist() == [0, 1, 2]
    assert_same(first.take([1]), second.take(np.flatnonzero(second.units == 1)))


def test_nor_do_other_units_affect_where_a_unit_is_dealt():
    pieces = [(Unit(str(number // 10), number % 10, number % 10 + 1), None) for number in range(600)]
    everyone, some = partition_pieces(pieces, 3), partition_pieces(pieces[:0:-2], 3)
    assert all(set(some[name]) == set(hand) & set(pieces[1::2]) for name, hand in everyone.items())
    assert all(160 < len(hand) < 240 for hand in everyone.values())


@pytest.mark.parametrize(("start", "stop"), [(0, 200), (10, 20), (99, 101), (100, 150), (150, 999)])
def test_a_part_reads_its_own_samples_across_a_retuning_and_a_gap_in_the_file(item, start, stop):
    recording = replace(item("a").recording, segments=(Segment(0, 100, 8 * 5, 1e6), Segment(100, 100, 8 * 300, 2e6)))
    part, expected = recording.part(start, stop), np.r_[SAMPLES[5:105], SAMPLES[300:400]][start:stop]
    assert_array_equal(np.concatenate(list(part.blocks(7))), expected)
    assert (part.samples, part.center_frequency_hz) == (len(expected), 1e6 if start < 100 else 2e6)
