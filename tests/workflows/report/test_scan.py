import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from html import unescape

import matplotlib
import numpy as np
import pytest
from remotes import RATE_HZ, on_air, record

from rfwarden.core.errors import InputError
from rfwarden.model.file import save_model
from rfwarden.model.recogniser import Recogniser
from rfwarden.recordings import Overrides
from rfwarden.scan.files import Failed, Scanned, scan_files
from rfwarden.workflows.report import reporting, write_scan_report
from rfwarden.workflows.report import scan as scan_page


def with_manifest(model, **changes):
    """Thresholds far from any novelty decide the verdicts, so that these tests do not depend on training."""
    if threshold := changes.pop("threshold", None):
        changes["thresholds"] = dict.fromkeys(model.manifest.thresholds, threshold)
    return replace(model, manifest=model.manifest.model_copy(update=changes))


@pytest.fixture
def naming(model):
    return with_manifest(model, threshold=1e6, drones=("gate",))


def words(path):
    body = path.read_text().partition("<body>")[2]
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", body)).split())


def test_page_shows_emitters_and_loads_nothing(naming, tmp_path):
    out = tmp_path / "report.html"
    (result,) = write_scan_report([record(tmp_path / "air", ["gate", "bell", "gate"])], Recogniser(naming), out)
    page = out.read_text()
    assert page.count('<rect class="box') == result.summary.bursts == 3
    assert re.findall(r'class="headline.*>(.*)</p>', page) == ["No confirmed drone."]
    for track in result.summary.tracks:
        assert f">#{track.id} {track.name}</bdi>" in page and f">#{track.id}</bdi>" in page
        assert f"#{track.id} {track.name}" in words(out).partition("Novelty")[2]
    assert set(re.findall(r"\b\w?Hz\b", words(out))) == {"MHz"}
    assert "Frequency (MHz)" in page and ">433.90<" in page
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:href|src)="([^"]*)"', page))
    assert not re.search(r"url\(|@import|<script|<link", page)


def test_users_matplotlib_settings_do_not_change_the_page(naming, tmp_path):
    path = record(tmp_path / "air", ["gate"])
    write_scan_report([path], Recogniser(naming), tmp_path / "plain.html")
    with matplotlib.rc_context({"text.usetex": True, "savefig.bbox": "tight", "axes.grid": True}):
        write_scan_report([path], Recogniser(naming), tmp_path / "styled.html")
    assert (tmp_path / "styled.html").read_text() == (tmp_path / "plain.html").read_text()


def test_labels_and_file_names_stay_text(naming, tmp_path):
    labels = ("<script>alert(1)</script>", '$\\frac{$ "門" {{ 7 * 7 }}', "دراجة & co")
    out = tmp_path / "report.html"
    path = record(tmp_path / "<b>air", ["bell", "gate", "tyre"])
    write_scan_report([path, os.fsdecode(b"caf\xe9.cu8")], Recogniser(with_manifest(naming, labels=labels)), out)
    assert "<script" not in out.read_text() and "<b>air" not in out.read_text()
    assert all(text in words(out) for text in (*labels, "<b>air", "caf\\udce9.cu8"))


def test_unknown_emitter_is_compared_with_its_nearest_class(model, tmp_path):
    out = tmp_path / "report.html"
    write_scan_report([record(tmp_path / "air", ["meter"])], Recogniser(with_manifest(model, threshold=1e-3)), out)
    assert re.search(r"#1 unknown Nearest to (bell|gate|tyre)", words(out))
    assert re.search(r"Length 4[3-5] ms [\d.]+ ms \S+ (times )?longer", words(out))
    assert "What differs most" in words(out)


def test_real_recording_without_a_centre_shows_positive_offsets(naming, tmp_path):
    samples, _ = on_air(["gate"], 0)
    (samples * 1j ** np.arange(len(samples))).real.astype("<f4").tofile(tmp_path / "audio")
    out = tmp_path / "report.html"
    write_scan_report([tmp_path / "audio"], Recogniser(naming), out, Overrides("rf32", RATE_HZ))
    assert "Time (ms) 0 50 100 Offset (kHz)" in words(out)


def test_folder_keeps_its_rare_recording_and_says_what_is_left_out(naming, tmp_path, monkeypatch):
    for name, limit in (("MOST_DRAWN", 2), ("MOST_LISTED", 3), ("MOST_FAILURES", 1)):
        monkeypatch.setattr(scan_page, name, limit)
    for number, packets in enumerate([[], ["bell"], ["bell"], ["bell"], ["gate"]]):
        record(tmp_path / "air" / f"take{number}", packets)
    for name in ("a_250k.cu8", "b_250k.cu8"):
        (tmp_path / "air" / name).touch()
    out = tmp_path / "report.html"
    results = write_scan_report([tmp_path / "air"], Recogniser(naming), out)
    assert [type(result) for result in results] == [Failed] * 2 + [Scanned] * 5
    assert re.findall(r"<h2><bdi>.*(take\d)", out.read_text()) == ["take1", "take4"]
    for text in ("Of 5 recordings, 3 are listed and 2 are drawn", "a_250k.cu8: is empty", "1 later failure"):
        assert text in words(out)


def test_recording_removed_before_it_is_drawn_is_a_failure(naming, tmp_path):
    path, out = record(tmp_path / "air", ["bell"]), tmp_path / "report.html"
    for event in reporting(scan_files([path], Recogniser(naming)), naming, out):
        if isinstance(event, Scanned):
            path.with_suffix(".sigmf-data").unlink()
    assert isinstance(event, Failed) and "does not exist" in words(out)


@pytest.mark.parametrize("name", ["air.sigmf-data", "notes.html", "missing/report.html", ".", "x" * 300])
def test_bad_target_is_refused_before_the_scan(naming, tmp_path, name):
    path = record(tmp_path / "air", ["bell"])
    (tmp_path / "notes.html").write_text("my notes")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(InputError):
        next(reporting(scan_files([path], Recogniser(naming)), naming, tmp_path / name))
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.fixture
def command(naming, tmp_path):
    save_model(naming, tmp_path / "model.rfw")
    return ["-m", "rfwarden", "scan", record(tmp_path / "air", ["gate", "bell"]), "--model", tmp_path / "model.rfw"]


def test_plain_scan_marks_drones_and_imports_no_report_code(command):
    done = subprocess.run([sys.executable, "-X", "importtime", *command, "--json"], capture_output=True, text=True)
    bursts = map(json.loads, done.stdout.splitlines())
    assert [(burst["label"], burst["drone"]) for burst in bursts] == [("gate", True), ("bell", False)]
    assert not re.search(r"workflows\.report|jinja2|matplotlib", done.stderr)


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_closed_pipe_is_quiet_and_the_report_replaces_an_old_page(command, tmp_path, flags):
    out = tmp_path / "report.html"
    out.write_text("<!DOCTYPE html>old")
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, *command, *flags, "--report", out], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr.decode()) == (0, f"Wrote {out}\n")
    assert "2 bursts" in words(out)
