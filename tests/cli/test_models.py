"""The commands that show and change a model."""

import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
from remotes import CENTER_HZ, KNOWN, RATE_HZ, REMOTES, on_air, record, scanned

from rfwarden.core.labels import Kind
from rfwarden.live.model_reload import ModelReloader
from rfwarden.model.file import load_model, save_model
from rfwarden.recordings import write_sigmf


@pytest.fixture
def site(tmp_path, model_path):
    return shutil.copy(model_path, tmp_path / "site.rfw")


@pytest.fixture
def meter(tmp_path):
    return record(tmp_path / "meter", ["meter"] * 3)


def background(stem, packets, centre_hz=CENTER_HZ):
    return write_sigmf(stem, on_air(packets, 0)[0], RATE_HZ, centre_hz, ())


def info(rfwarden, *arguments):
    return rfwarden("info", *arguments, "--json").objects[0]


def test_a_deleted_enrolment_does_not_return(rfwarden, tmp_path, meter):
    assert rfwarden("enroll", "oops", meter, "--harmless", "--out", "site.rfw", "--home", "home").status == 0
    (tmp_path / "site.rfw").unlink()
    rfwarden("enroll", "gate", record(tmp_path / "gate", ["gate"] * 3), "--out", "site.rfw", "--home", "home")
    watched = ModelReloader("site.rfw", tmp_path / "home", pytest.fail).recogniser.model
    assert watched.manifest == load_model(tmp_path / "site.rfw").manifest
    assert "oops" not in watched.manifest.labels and "gate" in watched.manifest.labels


def test_without_model_both_commands_build_on_out(rfwarden, tmp_path, site, meter):
    enrolled = rfwarden("enroll", "meter", meter, "--harmless", "--out", site)
    assert "Harmless, and so silent: meter" in enrolled.out and "harmless: bell, gate, tyre" in enrolled.out
    record(tmp_path / "bg/night", ["meter"] * 55)
    assert rfwarden("calibrate", "bg/", "--out", site).status == 0
    manifest = load_model(site).manifest
    assert manifest.labels == (*KNOWN, "meter") and manifest.calibration


def test_another_model_does_not_replace_out(rfwarden, site, meter, model_path):
    before = site.read_bytes()
    refused = rfwarden("enroll", "meter", meter, "--model", "drones", "--out", site)
    refused.assert_refused(site, "would lose bell, gate, tyre", "another --out")
    assert site.read_bytes() == before
    for _ in range(2):  # the same command again loses nothing
        assert rfwarden("enroll", "meter", meter, "--model", model_path, "--out", site).status == 0
    refused = rfwarden("model", "mark", model_path, "bell", "--drone", "--out", site)
    refused.assert_refused(site, "would lose meter", "delete")


def test_a_lookalike_that_does_not_hop_is_calibrated_as_a_resident(rfwarden, tmp_path):
    rng, rate_hz = np.random.default_rng(0), 1e6
    samples = rng.normal(size=(5_200_000, 2)) @ [1, 1j] / np.sqrt(2)
    for start in range(10_000, len(samples), 200_000):  # telemetry with the modulation of a radio-control link
        symbols = np.repeat(2.0 * np.r_[np.arange(32) % 2, rng.integers(0, 2, 888)] - 1, 4)
        samples[start : start + len(symbols)] += 5.5 * np.exp(2j * np.pi * np.cumsum(symbols * 62.5e3 + 1e5) / rate_hz)
    path = write_sigmf(tmp_path / "bg", (samples / 100).astype(np.complex64), rate_hz, 2440e6, ())
    assert rfwarden("calibrate", path, "--out", "site.rfw").status == 0
    assert len(load_model(tmp_path / "site.rfw").manifest.calibration.residents) == 1


def test_changing_a_kind_by_enrolling_needs_a_confirmation(rfwarden, site, meter, monkeypatch):
    command = "enroll", "meter", meter, "--out", site
    rfwarden(*command, "--drone", "--harmless").assert_refused("--drone and --harmless", "contradict", "one")
    rfwarden(*command, "--drone")
    rfwarden(*command, "--harmless").assert_refused("meter", "drone", "--yes")
    assert rfwarden(*command, "--harmless", "--yes").status == 0
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    for answer, kind in ((False, Kind.HARMLESS), (True, Kind.DRONE)):
        monkeypatch.setattr("typer.confirm", lambda *_, answer=answer, **__: answer)
        rfwarden(*command, "--drone")
        assert load_model(site).manifest.kind("meter") is kind


def test_a_second_calibration_keeps_the_other_bands_residents(rfwarden, tmp_path):
    def residents_mhz(centre_hz, packets, *flags):
        rfwarden(
            "calibrate",
            background(tmp_path / f"bg{packets[0]}{centre_hz:.0f}", packets, centre_hz),
            "--out",
            "s.rfw",
            *flags,
        )
        return [round(each["channels_hz"][0] / 1e6) for each in info(rfwarden, "s.rfw")["residents"]]

    assert residents_mhz(434e6, ["meter"] * 55) == [434]
    assert residents_mhz(868e6, ["meter"] * 55) == [434, 868]
    assert "Resident: 433.9" in rfwarden("info", "s.rfw").out
    assert residents_mhz(915e6, ["meter"] * 55, "--fresh") == [915]


def test_calibrate_drops_epsilon_and_names_an_unstated_label_in_the_background(rfwarden, tmp_path, model):
    save_model(replace(model, manifest=model.manifest.model_copy(update={"epsilon": 1.0})), tmp_path / "p.rfw")
    outcome = rfwarden("calibrate", background(tmp_path / "bg", ["bell"] * 55), "--out", "p.rfw")
    assert "no longer private" in outcome.err and "model mark p.rfw bell --harmless" in outcome.out
    facts = info(rfwarden, "p.rfw")
    assert (facts["epsilon"], facts["residents"], facts["calibration"]["drone_evidence"]) == (None, [], {})


def test_remove_rename_and_mark(rfwarden, tmp_path, site, meter):
    rfwarden("enroll", "meter", meter, "--drone", "--out", site)
    for command in (("rename", site, "meter", "quad"), ("mark", site, "tyre", "--harmless"), ("remove", site, "bell")):
        assert rfwarden("model", *command).status == 0
    classes = info(rfwarden, site)["classes"]
    assert [(each["label"], each["kind"], each["origin"]) for each in classes] == [
        ("gate", "unstated", "trained"),
        ("tyre", "harmless", "trained"),
        ("quad", "drone", "enrolled"),
    ]
    durations_s = [REMOTES[name].duration_s for name in ("gate", "tyre", "meter")]
    assert [each["duration_s"] for each in classes] == pytest.approx(durations_s, rel=0.25)
    found = scanned(load_model(site), record(tmp_path / "later", ["gate", "tyre", "meter"]))
    assert [each.verdict.nearest for each in found] == ["gate", "tyre", "quad"]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (("remove", "bell", "nobody"), ("nobody", "not a label", "gate, tyre")),
        (("remove", *KNOWN), ("tyre", "last trained label", "Train")),
        (("rename", "bell", "gate"), ("gate", "already a label", "another name")),
        (("rename", "bell", "Unknown"), ("NEW", "cannot be a label", "Rename")),
        (("mark", "bell"), ("model mark", "needs a kind", "--drone")),
    ],
)
def test_a_refused_change_leaves_the_file_alone(rfwarden, site, command, words):
    before = site.read_bytes()
    rfwarden("model", command[0], site, *command[1:]).assert_refused(*words)
    assert site.read_bytes() == before


def test_every_command_sees_the_additions_that_info_shows(rfwarden, tmp_path, meter):
    home = "--home", tmp_path / "home"
    rfwarden("enroll", "meter", meter, "--drone", "--out", "drones", *home)
    facts = info(rfwarden, "drones", *home)
    assert (facts["additions"], facts["drones"][-1]) == (str(tmp_path / "home/drones.additions"), "meter")
    assert {each["label"] for each in rfwarden("scan", meter, "--json", *home).objects} == {"meter"}
    assert "meter" in ModelReloader("drones", tmp_path / "home", pytest.fail).recogniser.labels
    assert info(rfwarden, "drones")["additions"] is None


def test_a_bundled_label_is_given_no_width_or_length(rfwarden):
    classes = info(rfwarden, "drones")["classes"]
    assert {(each["origin"], each["bandwidth_hz"], each["duration_s"]) for each in classes} == {("bundled", None, None)}


def test_a_drone_link_joins_a_harmless_label_only_on_the_users_word(rfwarden, tmp_path):
    rfwarden("simulate", "quad", "--emitter", "expresslrs", "--rate", "4M", "--duration", 0.2, "--snr", 20, "--seed", 1)
    command = "enroll", "wifi", "quad.sigmf-meta", "--out", "m.rfw"
    rfwarden(*command).assert_refused("quad", "looks like a drone link", "--harmless")
    assert not (tmp_path / "m.rfw").exists()
    assert rfwarden(*command, "--harmless").status == 0


def test_calibrate_finds_a_resident_and_says_what_the_data_can_show(rfwarden, tmp_path):
    outcome = rfwarden("calibrate", record(tmp_path / "site", ["meter"] * 59), "--out", "site.rfw", "--home", "home")
    assert outcome.status == 0
    assert "is an estimate" in outcome.out and "would take 30 hours" in outcome.out
    calibration = load_model(tmp_path / "site.rfw").manifest.calibration
    assert calibration.background_s == 6
    assert [each.duration_s for each in calibration.residents] == pytest.approx([0.0437], rel=0.1)


def test_calibrate_refuses_too_little_background(rfwarden, tmp_path):
    outcome = rfwarden("calibrate", record(tmp_path / "site", ["meter"]), "--out", "site.rfw")
    outcome.assert_refused("site.sigmf-meta", "only 0.2 s", "Record at least a minute")
    assert not (tmp_path / "site.rfw").exists()
