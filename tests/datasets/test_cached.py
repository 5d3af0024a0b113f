from dataclasses import replace

import numpy as np
import pytest
from remotes import RATE_HZ, on_air, record, record_labels

from rfwarden.datasets import cache as cached
from rfwarden.datasets.cache import Cache
from rfwarden.datasets.labelled import read_labelled
from rfwarden.recordings import Overrides, write_sigmf


@pytest.fixture
def fetch(tmp_path, model):
    """Gives the examples of tmp_path/data, and whether they had to be made."""
    record_labels(tmp_path / "data", ["bell", "gate"], recordings=1)
    (tmp_path / "cache").mkdir()

    def fetch(folder="data", seed=0, examples_each=6, rate_hz=None, held_out=False):
        stages = []
        first, *rest = read_labelled(tmp_path / folder, Overrides(sample_rate_hz=rate_hz))
        items, store = [replace(first, held_out=held_out), *rest], Cache(tmp_path / "cache")
        _, examples = cached.cached_examples(
            items, model.manifest, examples_each, seed, store, lambda stage, *_: stages.append(stage)
        )
        return examples, bool(stages)

    return fetch


def test_examples_are_made_once_and_then_mapped_wherever_the_recordings_lie(tmp_path, fetch):
    first, made = fetch()
    (tmp_path / "data").rename(tmp_path / "moved")
    second, made_again = fetch("moved")
    assert (made, made_again) == (True, False)
    assert isinstance(second.images, np.memmap)
    np.testing.assert_array_equal(first.images, second.images)


def test_augmented_copies_stay_on_their_recordings_side_of_the_split(fetch):
    examples, _ = fetch(held_out=True)
    assert examples.labels.tolist() == [0] * 6 + [1] * 6
    assert examples.held_out.tolist() == [True] * 6 + [False] * 6
    assert len(np.unique(examples.features, axis=0)) == 12


@pytest.mark.parametrize("change", [{"seed": 1}, {"examples_each": 3}, {"rate_hz": 2 * RATE_HZ}, {"held_out": True}])
def test_other_settings_make_new_examples(fetch, change):
    fetch()
    assert fetch(**change)[1]


def test_other_samples_labels_or_code_make_new_examples(tmp_path, fetch, monkeypatch):
    fetch()
    write_sigmf(tmp_path / "data/bell/take0", on_air(["bell"] * 3, "another day")[0], RATE_HZ)
    assert fetch()[1]
    (tmp_path / "data/gate").rename(tmp_path / "data/tyre")
    assert fetch()[1]
    monkeypatch.setattr(cached, "code_digest", lambda: "upgraded")
    assert fetch()[1]


@pytest.mark.parametrize("name", ["images", "signatures", "rows.npy"])
@pytest.mark.parametrize("size", [None, 0, 150])
def test_a_damaged_entry_is_made_again(tmp_path, fetch, name, size):
    expected = np.array(fetch()[0].features)
    (path,) = (tmp_path / "cache").glob(f"*/{name}")
    content = path.read_bytes()
    path.unlink()
    if size is not None:
        path.write_bytes(content[:size])
    examples, made = fetch()
    assert made
    np.testing.assert_array_equal(examples.features, expected)


def test_noise_gives_no_examples(tmp_path, fetch):
    record(tmp_path / "quiet/bell/a", [])
    assert len(fetch("quiet")[0].labels) == 0
