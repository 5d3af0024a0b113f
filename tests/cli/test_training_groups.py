from pathlib import Path

from remotes import TINY, record, record_labels

HOSTILE = "<img src=x>[red]"


def test_group_prints_a_line_for_each_recording_and_goes_on_after_a_bad_one(rfwarden):
    for name, packets in {"a": ["bell"], "b": ["gate"], HOSTILE: ["bell"], "quiet": []}.items():
        record(Path("in", name), packets)
    Path("in/no-rate.cu8").write_bytes(bytes(range(256)))
    outcome = rfwarden("group", "in", "--out", "out", "--json", "--report", "out/groups.html")
    outcome.assert_refused("no-rate.cu8", "sample rate", "--rate")
    assert {Path(each["file"]).stem: (each["group"], bool(each["error"])) for each in outcome.objects} == {
        HOSTILE: ("group-01", False),
        "a": ("group-01", False),
        "b": ("group-02", False),
        "no-rate": (None, True),
        "quiet": (None, False),
    }
    page = Path("out/groups.html").read_text("utf-8")
    assert page.count("data:image/png") == 3
    assert all(words in page for words in ("no-rate.cu8", "quiet.sigmf-meta", "keyed on and off", "&lt;img src=x&gt;"))
    assert HOSTILE not in page

    Path("in/no-rate.cu8").unlink()
    Path("out/group-01").rename("out/bell")
    again = rfwarden("group", "in", "--out", "out")
    assert (again.status, again.out.splitlines()[3].split()[:2]) == (0, ["bell", "2"])
    assert "in/quiet.sigmf-meta" in again.out


def test_train_names_a_planted_wrong_label_whether_or_not_its_examples_are_cached(rfwarden):
    record_labels(Path("data"), ["bell", "gate"])
    record(Path("data/gate", HOSTILE), ["bell"] * 2)
    Path("tiny.toml").write_text(TINY.replace("rounds = 2", "rounds = 1").replace("192", "16"))
    line = f"data/gate/{HOSTILE}.sigmf-meta: is labelled gate, but looks like bell"
    for _ in range(2):
        outcome = rfwarden("train", "data", "--out", "m.rfw", "--config", "tiny.toml", "--report", "learned.html")
        assert (outcome.status, line in outcome.out, f"warning: {line}" in outcome.err) == (0, True, True)
        assert [row.split() for row in outcome.out.splitlines()[2:4]] == [["bell", "2", "6"], ["gate", "3", "1", "8"]]
    page = Path("learned.html").read_text("utf-8")
    assert (page.count("data:image/png"), "looks like bell" in page, HOSTILE in page) == (5, True, False)
