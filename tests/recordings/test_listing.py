import json
from pathlib import Path

import pytest

from rfwarden.core.errors import InputError
from rfwarden.recordings import Listing, Overrides, find_recordings


def create(folder, *names, dataset=None):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps({"global": {"core:dataset": dataset}}))


def test_a_mixed_folder(tmp_path, monkeypatch):
    listed = [
        "a.sigmf-meta",
        "b/c.CU8",
        "b/d.wav",
        "e.dat",
        "f.sigmf.gz",
        "lone.sigmf-data",
        "orphan.sigmf-meta",
        "other.sigmf-meta",
    ]
    skipped = ["README", "a.png", "truth.csv", "a.json", "m.rfw", "b/._c.CU8", ".DS_Store", "notes.tar.gz"]
    create(tmp_path / "in", *listed, *skipped, "a.sigmf-data", "named.bin", ".git/x.cu8")
    create(tmp_path / "in", "b/c.sigmf-meta", dataset="c.CU8")
    create(tmp_path / "in", "other.sigmf-meta", dataset="named.bin")
    monkeypatch.chdir(tmp_path)
    assert find_recordings(Path("in")) == Listing([Path("in", name) for name in listed], len(skipped))


def test_a_pair_with_damaged_metadata_counts_once(pair, tmp_path):
    path = pair()
    path.write_text("{")
    assert find_recordings(tmp_path) == Listing([path], 0)


def test_a_file_or_stem_gives_itself(pair, tmp_path):
    for path in (pair(), tmp_path / "a"):
        assert find_recordings(path) == Listing([path], 0)
    with pytest.raises(InputError, match="does not exist"):
        find_recordings(tmp_path / "b")


def test_files_without_an_extension_count_once_their_type_is_given(tmp_path):
    create(tmp_path, "capture", "README", "a.png")
    assert find_recordings(tmp_path) == Listing([], 3)
    assert find_recordings(tmp_path, Overrides("cf32")) == Listing([tmp_path / "capture"], 2)


def test_links_are_followed_but_not_round_a_loop(tmp_path):
    create(tmp_path, "store/a.cu8", "set/README")
    (tmp_path / "set/label").symlink_to(tmp_path / "store")
    (tmp_path / "set/loop").symlink_to(tmp_path / "set")
    assert find_recordings(tmp_path / "set").recordings == [tmp_path / "set/label/a.cu8"]
