import os
import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from remotes import RATE_HZ, on_air, record, record_labels

from rfwarden.core.errors import InputError
from rfwarden.datasets import cache
from rfwarden.datasets.cache import Cache, Paged
from rfwarden.datasets.labelled import read_labelled
from rfwarden.recordings import Overrides, write_sigmf
from rfwarden.storage import home_folder


def fill(folder):
    (folder / "data").write_bytes(bytes(100))


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_an_entry_is_filled_once(tmp_path):
    first = Cache(tmp_path).entry("a", fill)
    assert Cache(tmp_path).entry("a", lambda _: pytest.fail("filled again")) == first
    assert (first / "data").read_bytes() == bytes(100)


def test_an_interrupted_entry_leaves_nothing(tmp_path):
    def interrupted(folder):
        fill(folder)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Cache(tmp_path).entry("a", interrupted)
    assert names(tmp_path) == []


def test_two_runs_may_fill_one_entry_at_once(tmp_path):
    entry = Cache(tmp_path).entry("a", lambda draft: (fill(draft), Cache(tmp_path).entry("a", fill)))
    assert (names(tmp_path), names(entry)) == (["a"], ["data"])


def test_the_quota_drops_the_least_recently_used(tmp_path):
    cache = Cache(tmp_path, quota_bytes=250)
    entries = [cache.entry(key, fill) for key in "abc"]
    for last_used, entry in enumerate(entries):
        os.utime(entry, (last_used, last_used))
    cache.entry("a", fill)
    cache.entry("d", fill)
    assert names(tmp_path) == ["a", "c", "d"]


def test_the_quota_spares_what_another_run_may_be_using(tmp_path):
    for key in "abc":
        Cache(tmp_path, quota_bytes=0).entry(key, fill)
    assert names(tmp_path) == ["a", "b", "c"]


def test_an_entry_that_vanishes_during_trimming_is_no_error(tmp_path):
    (tmp_path / "gone").symlink_to(tmp_path / "nowhere")
    assert names(Cache(tmp_path).entry("a", fill)) == ["data"]


def test_a_full_disk_names_the_folder_and_the_flag(tmp_path):
    def full(folder):
        raise OSError(28, "No space left on device")

    with pytest.raises(InputError, match=r"No space left.*--home") as caught:
        Cache(tmp_path).entry("a", full)
    assert caught.value.subject == tmp_path


def test_the_default_home_is_private_and_in_the_users_data_folder(user_data):
    folder = home_folder(None, "cache")
    assert folder == user_data / "rfwarden" / "cache"
    assert folder.stat().st_mode & 0o077 == 0


@pytest.fixture
def fetch(tmp_path, model):
    """Gives the examples of tmp_path/data, and whether they had to be made."""
    record_labels(tmp_path / "data", ["bell", "gate"], recordings=1)
    (tmp_path / "cache").mkdir()

    def fetch(folder="data", seed=0, examples_each=6, rate_hz=None, held_out=False):
        stages = []
        first, *rest = read_labelled(tmp_path / folder, Overrides(sample_rate_hz=rate_hz))
        items, store = [replace(first, held_out=held_out), *rest], Cache(tmp_path / "cache")
        _, examples = cache.cached_examples(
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
    monkeypatch.setattr(cache, "code_digest", lambda: "upgraded")
    assert fetch()[1]


@pytest.mark.parametrize("name", ["images", "features", "rows.npy"])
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


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_examples_that_were_read_do_not_stay_resident(tmp_path):
    np.arange(1 << 21, dtype=np.float32).tofile(tmp_path / "examples")
    mapped = Paged(tmp_path / "examples", np.float32, "r", shape=(512, 4096))
    batch = mapped[np.arange(512)]
    assert (type(batch), type(mapped[:2] + 1), batch[511, 1]) == (np.ndarray, np.ndarray, 511 * 4096 + 1)
    assert mapped[np.array([3])][0, 0] == 3 * 4096
    entry = Path("/proc/self/smaps").read_text().split(str(tmp_path / "examples"))[1]
    assert int(re.search(r"Rss: +(\d+)", entry)[1]) == 0
