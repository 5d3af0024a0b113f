import os

import pytest

from rfwarden.core.errors import InputError
from rfwarden.datasets.cache import Cache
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
