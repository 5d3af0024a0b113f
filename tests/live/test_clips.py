from rfwarden.live.clips import make_room
from rfwarden.live.events import new_id

OURS = [new_id("roof", 1.8e9 + day * 86_400) for day in (1, 2, 3)]
THEIRS = ["20250101T120000Z-rooftop", "20250101T120000Z-0123abcd-copy", "20250101T1200Z-0123abcd", "mine"]
THEIRS += [new_id("gate", 1.7e9), "20250101T120000Z-0123abcd"]  # another sensor's, and one that names no sensor


def stems(folder):
    return sorted(path.stem for path in folder.iterdir())


def fill(folder):
    for stem in OURS + THEIRS:
        (folder / f"{stem}.sigmf-data").write_bytes(bytes(100_000))
        (folder / f"{stem}.sigmf-meta").write_text("{}")


def test_the_oldest_clips_go_and_no_other_file(tmp_path):
    fill(tmp_path)
    assert make_room(tmp_path, "roof", 100_000, 350_000)
    assert stems(tmp_path) == sorted((OURS[1:] + THEIRS) * 2)


def test_a_clip_that_can_never_fit_deletes_nothing(tmp_path):
    fill(tmp_path)
    assert not make_room(tmp_path, "roof", 400_000, 350_000)
    assert stems(tmp_path) == sorted((OURS + THEIRS) * 2)
