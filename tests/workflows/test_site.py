"""The site/ folder in model/format_1 is release 0.2.0's. It holds console names over two models: `meter` over
`drones`, and the drone `alarm` over calibrated.rfw."""

import hashlib
import os
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from remotes import record, scanned

from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind
from rfwarden.learn.training import TrainOptions, train
from rfwarden.model.calibration import Calibration
from rfwarden.model.file import inherited_kinds, load_model, open_model, replace_model, save_model
from rfwarden.recordings import Overrides
from rfwarden.workflows.enrolment import prepare_enrolment
from rfwarden.workflows.site import Site, open_site_model

FORMAT_1 = Path(__file__).parents[1] / "model" / "format_1"
TRAINED = ("bell", "expresslrs", "wifi")


def old_name(path):
    return f"{hashlib.sha256(str(path).encode()).hexdigest()[:16]}.json"


@pytest.fixture
def home(tmp_path):
    shutil.copytree(FORMAT_1 / "site", tmp_path / "home/site", copy_function=shutil.copy)  # dated now
    return tmp_path / "home"


def installed(home, path, fixture, older=True):
    """Put a model where the site/ folder expects calibrated.rfw, as written before or after the console's name."""
    path.parent.mkdir(exist_ok=True)
    shutil.copy(FORMAT_1 / fixture, path)
    (home / "site" / old_name("/srv/rfwarden/calibrated.rfw")).rename(home / "site" / old_name(path.resolve()))
    os.utime(path, (path.stat().st_mtime + (-60 if older else 60),) * 2)
    return str(path)


@pytest.fixture
def release(tmp_path):
    (tmp_path / "fleet").mkdir()
    (tmp_path / "fleet/membership.json").touch()
    return Path(shutil.copy(FORMAT_1 / "trained.rfw", tmp_path / "fleet/model.rfw"))


def enrol(site, label, remote, folder, kind=Kind.HARMLESS):
    with site.editing() as draft:
        draft.enrol(
            prepare_enrolment(draft.model, label, [record(folder / remote, [remote] * 3)], Overrides(), kind=kind)
        )


def test_console_names_over_a_bundled_model_migrate_once_to_a_file_that_can_be_deleted(home, tmp_path):
    model = open_site_model("drones", home, (told := []).append)
    assert model.manifest.kind("meter") is Kind.HARMLESS and str(home / "drones.additions") in told[0]
    assert "meter" in [each.verdict.label for each in scanned(model, record(tmp_path / "a", ["meter"] * 3))]
    assert open_site_model("drones", home, pytest.fail).manifest == model.manifest
    (home / "drones.additions").unlink()
    assert open_site_model("drones", home, pytest.fail).manifest == open_model("drones").manifest


def test_console_names_over_a_users_file_migrate_into_it(home, tmp_path):
    name = installed(home, tmp_path / "site.rfw", "calibrated.rfw")
    manifest = open_site_model(name, home).manifest
    assert (manifest.labels, manifest.kind("alarm")) == ((*TRAINED, "meter", "alarm"), Kind.DRONE)
    assert manifest.calibration == load_model(FORMAT_1 / "calibrated.rfw").manifest.calibration
    assert load_model(Path(name)).manifest == manifest
    assert not (home / "recovered").exists()


def test_additions_to_a_deleted_model_stay_out_of_its_successor_but_are_not_lost(home, tmp_path):
    name = installed(home, tmp_path / "site.rfw", "trained.rfw", older=False)
    manifest = open_site_model(name, home, (told := []).append).manifest
    assert (manifest.labels, manifest.calibration) == (TRAINED, None)
    (copy,) = (home / "recovered").iterdir()
    recovered = load_model(copy).manifest
    assert recovered.labels == (*TRAINED, "meter", "alarm") and recovered.calibration.residents
    assert str(copy) in told[0]


def test_additions_to_a_fleets_release_migrate_beside_it(home):
    name = installed(home, home / "fleet/model.rfw", "trained.rfw", older=False)
    manifest = open_site_model(name, home).manifest
    assert [manifest.kind(label) for label in ("bell", "meter", "alarm")] == ["unstated", "harmless", "drone"]
    assert manifest.calibration.residents and (home / "fleet/model.additions").exists()
    assert Path(name).read_bytes() == (FORMAT_1 / "trained.rfw").read_bytes()


@pytest.mark.parametrize(
    "content", [b"", b"no tensors", safetensors.numpy.save({"other": np.zeros(1)})], ids=["empty", "text", "foreign"]
)
def test_damaged_examples_cost_only_their_enrolment(content, home):
    next(home.glob("site/*.54c5da51.safetensors")).write_bytes(content)
    site = Site("drones", home, warn=(told := []).append)
    assert "meter" not in site.open().manifest.labels
    assert len(told) == 1 and "Enrol it again" in told[0]
    with site.editing() as draft:
        draft.remove("meter")
    open_site_model("drones", home, pytest.fail)


@pytest.mark.parametrize("name", ["drones.additions", f"site/{old_name('drones')}"])
@pytest.mark.parametrize(
    "content", [b"", b'{"format_version": 3}', safetensors.numpy.save({}, {"additions": '{"format_version": 3}'})]
)
def test_a_damaged_or_newer_file_is_refused_and_left_alone(name, content, home):
    (home / name).write_bytes(content)
    with pytest.raises(InputError, match="damaged, or was written by a newer"), Site("drones", home).editing():
        pass
    assert (home / name).read_bytes() == content


def test_additions_outlive_a_release_and_leave_its_file_alone(release, tmp_path):
    site, signed = Site(str(release), tmp_path / "elsewhere"), release.read_bytes()
    enrol(site, "meter", "meter", tmp_path)
    with site.editing() as draft:
        draft.rename("meter", "gas")
        draft.mark({"wifi": Kind.HARMLESS})
        draft.calibrate(Calibration(unknown_evidence=20))
    assert release.read_bytes() == signed
    save_model(load_model(release).with_kinds({"bell": Kind.DRONE}), release)
    manifest = open_site_model(str(release), tmp_path / "another", pytest.fail).manifest
    assert (manifest.drones, manifest.harmless) == (("bell", "expresslrs"), ("wifi", "gas"))
    assert manifest.calibration.unknown_evidence == 20
    with site.editing() as draft:
        draft.remove("gas")
    assert site.open().manifest.labels == TRAINED and site.path.stat().st_size < 1000
    with pytest.raises(InputError, match="belongs to a model that"), site.editing() as draft:
        draft.remove("bell")


def test_a_sites_variant_does_not_silence_a_label_that_the_fleet_makes_a_drone(release, tmp_path):
    save_model(load_model(release).with_kinds({"bell": Kind.HARMLESS}), release)
    enrol(site := Site(str(release), tmp_path), "bell", "bell", tmp_path, None)
    save_model(load_model(release).with_kinds({"bell": Kind.DRONE}), release)
    assert site.open().manifest.kind("bell") is Kind.DRONE


@pytest.mark.parametrize("own", [True, False], ids=["own file", "additions"])
def test_two_writers_at_once_lose_nothing(own, release, tmp_path):
    name = str(shutil.copy(release, tmp_path / "site.rfw") if own else release)

    def second():
        with Site(name, tmp_path).editing() as draft:
            draft.mark({"wifi": Kind.HARMLESS})

    with Site(name, tmp_path).editing() as draft:
        (thread := threading.Thread(target=second)).start()
        thread.join(0.5)  # without the lock it would finish, and be overwritten
        draft.mark({"bell": Kind.HARMLESS})
    thread.join()
    assert open_site_model(name, tmp_path).manifest.harmless == ("bell", "wifi")


def test_training_replaces_a_model_only_if_nothing_is_lost(tmp_path):
    trained, path = load_model(FORMAT_1 / "trained.rfw"), tmp_path / "site.rfw"
    for fixture, lost in (("enrolled.rfw", "lose meter, the enrolment of bell"), ("calibrated.rfw", "its calibration")):
        shutil.copy(FORMAT_1 / fixture, path)
        with pytest.raises(InputError, match=lost):
            replace_model(trained, path)
        assert path.read_bytes() == (FORMAT_1 / fixture).read_bytes()
    path.write_bytes(path.read_bytes()[:-9])
    replace_model(trained, path)
    more = trained.manifest.model_copy(update={"labels": (*TRAINED, "more")})
    assert inherited_kinds(path, more, private=False)["more"] is Kind.UNSTATED
    assert load_model(path).manifest == trained.manifest


def test_a_private_model_inherits_no_drone_that_may_have_been_judged_without_noise(tmp_path):
    new, path = load_model(FORMAT_1 / "trained.rfw"), tmp_path / "m.rfw"
    old = new.with_kinds({"bell": Kind.DRONE})
    save_model(old, path)
    with pytest.raises(InputError, match=r"drones \(bell\).*--drone"):
        replace_model(new, path, private=True)
    save_model(replace(old, manifest=old.manifest.model_copy(update={"epsilon": 1.0})), path)
    assert replace_model(new, path, private=True).manifest.kind("bell") is Kind.DRONE


def test_training_does_not_drop_console_names_that_are_yet_to_migrate(home, train_folder, tmp_path):
    path = installed(home, tmp_path / "m.rfw", "calibrated.rfw")
    with pytest.raises(InputError, match=r"would lose.*alarm"):
        train(train_folder, Path(path), TrainOptions(home=home))


def test_training_writes_no_model_that_a_release_would_hide_or_replace(release, train_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for out in (Path("drones"), release, release.with_name("personal.rfw")):
        with pytest.raises(InputError, match="cannot be replaced"):
            train(train_folder, out)
