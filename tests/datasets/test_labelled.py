import numpy as np
import pytest
from remotes import RATE_HZ, on_air, record

from rfwarden.core.errors import InputError
from rfwarden.datasets.labelled import BoxIndex, read_labelled
from rfwarden.dsp.bursts import Burst
from rfwarden.recordings import Annotation, Overrides, annotate, open_recording, write_sigmf


def labels(folder, *unlabelled):
    return [item.labels for item in read_labelled(folder, Overrides(), *unlabelled)]


def test_the_top_subfolder_is_the_label(tmp_path):
    record(tmp_path / "gate" / "monday" / "a", [])
    record(tmp_path / "cafe\u0301" / "a", [])
    (tmp_path / "gate" / "notes.txt").write_text("not a recording")
    assert labels(tmp_path) == [("caf\u00e9",), ("gate",)]


def test_annotations_win_over_the_folder_and_give_each_burst_its_label(tmp_path):
    record(tmp_path / "monday" / "a", ["bell", "gate"], annotated=True)
    (item,) = read_labelled(tmp_path, Overrides())
    assert item.labels == ("bell", "gate")
    box = item.regions[1].box
    assert item.region_of(Burst(box.start_s, box.duration_s, box.offset_hz, 1e3, 20)) == 1
    assert item.region_of(Burst(box.start_s, box.duration_s, box.high_hz + 5e3, 1e3, 20)) is None
    assert item.region_of(Burst(box.end_s, box.duration_s, box.offset_hz, 1e3, 20)) is None


def test_the_scanners_own_guesses_are_not_labels(tmp_path):
    path = record(tmp_path / "gate" / "a", [])
    annotate(open_recording(path, Overrides()), [Annotation(0, 1000, label="bell")])
    assert labels(tmp_path) == [("gate",)]


@pytest.mark.parametrize(
    "note",
    [
        Annotation(0, 100),
        Annotation(0, 100, label=" "),
        Annotation(0, 100, label="Unknown "),
        Annotation(9, 0, label="x"),
    ],
)
def test_an_annotation_that_labels_nothing_leaves_the_folders_label(tmp_path, note):
    (tmp_path / "gate").mkdir()
    write_sigmf(tmp_path / "gate" / "a", on_air([], 0)[0], RATE_HZ, annotations=[note])
    assert labels(tmp_path) == [("gate",)]


@pytest.mark.parametrize(("stem", "cause"), [("a", "has no label"), ("Unknown/a", "cannot be a label")])
def test_only_evaluation_takes_recordings_with_no_label(tmp_path, stem, cause):
    record(tmp_path / stem, [])
    assert labels(tmp_path, "unknown") == [("unknown",)]
    with pytest.raises(InputError, match=cause):
        labels(tmp_path)


def boxes(count, rng):
    sizes = 10 ** rng.uniform(-3, 1, (count, 2))
    return [Burst(rng.uniform(0, 10), seconds, rng.uniform(-3, 3), hertz, 0) for seconds, hertz in sizes]


@pytest.mark.parametrize("count", [0, 1, 300])
def test_the_box_index_agrees_with_comparing_every_box(count):
    rng = np.random.default_rng(0)
    index = BoxIndex(known := boxes(count, rng))
    for burst in boxes(100, rng):
        expected = {number: area for number, box in enumerate(known) if (area := burst.overlap(box))}
        assert list(zip(*index.overlapping(burst), strict=True)) == list(expected.items())


def test_a_burst_is_compared_with_its_neighbours_only():
    whole = Burst(0, 30, 0, 1e6, 0)
    index = BoxIndex([whole, *(Burst(n / 1000, 5e-4, 0, 1e5, 0) for n in range(30_000))])
    assert index.candidates(Burst(15.0002, 5e-4, 0, 1e5, 0)).tolist() == [0, 15_001]
