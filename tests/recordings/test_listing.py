import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from producers import encode, tar, write_files, zipped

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


def test_unknown_extensions_are_told_apart_by_content(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.02, (3000, 2)) @ [1, 1j]
    notes = "Dach, Südseite\r\n" * 400
    recordings = {
        "a.f32": encode(noise, "<f4"),
        "a.s16.gz": gzip.compress(encode(noise, "<i2")),
        "a.u8": encode(noise, "u1"),
        "like a byte-order mark.s8": b"\xff\xfe" + encode(noise, "i1"),
        "stuck.u8": b"\x80" * 5000,
        "a.mat": b"MATLAB 5.0 MAT-file".ljust(124) + encode(noise, "<f8"),
        "capture": encode(noise, "<f4"),
        "capture_433.92M": encode(noise, "<f4"),
        "day.zip": zipped({"a.cu8": b"xx"}),
        "day.tar": tar({"a.sigmf-meta": b"{}"}),
    }
    others = {
        "notes.rst": notes.encode(),
        "notes.nfo": notes.encode("cp1252"),
        "notes.win": notes.encode("utf-16"),
        "notes.old.gz": gzip.compress(notes.encode()),
        "plot": b"\x89PNG\r\n\x1a\n" + bytes(100),
        "mast.JPG": bytes(100),
        "site.rfw": bytes(100),
        "Thumbs.db": bytes(100),
        "photos.zip": zipped({"a.jpg": bytes(100)}),
        "done.flag": b"",
    }
    write_files(tmp_path, recordings | others)
    listing = find_recordings(tmp_path)
    assert {path.name for path in listing.recordings} == set(recordings)
    assert {path.name for path in listing.skipped_files} == set(others)


def test_links_are_followed_but_not_round_a_loop(tmp_path):
    create(tmp_path, "store/a.cu8", "set/README")
    (tmp_path / "set/label").symlink_to(tmp_path / "store")
    (tmp_path / "set/loop").symlink_to(tmp_path / "set")
    assert find_recordings(tmp_path / "set").recordings == [tmp_path / "set/label/a.cu8"]
