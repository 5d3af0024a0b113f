import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from remotes import CENTER_HZ, RATE_HZ, SLOT, on_air, record, scanned

from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind
from rfwarden.live.events import Alert
from rfwarden.live.model_reload import ModelReloader
from rfwarden.live.policy import Policy
from rfwarden.live.sources.source import Chunk, Source
from rfwarden.live.watching import Watch, WatchOptions
from rfwarden.model.file import load_model, open_model, save_model
from rfwarden.workflows.site import Site


@pytest.mark.parametrize("kept_share", [0, 0.5, None])
def test_a_damaged_new_model_is_not_taken(kept_share, tmp_path):
    save_model(open_model("drones"), path := tmp_path / "site.rfw")
    notices, whole = [], path.read_bytes()
    reloader = ModelReloader(str(path), tmp_path, notices.append)
    old = reloader.recogniser
    path.unlink() if kept_share is None else path.write_bytes(whole[: int(kept_share * len(whole))])
    reloader.reload_if_changed()
    reloader.reload_if_changed()
    assert reloader.recogniser is old
    path.write_bytes(whole)
    reloader.reload_if_changed()
    assert reloader.recogniser is not old and [each.trouble for each in notices] == [True, False]


def test_additions_are_followed_as_they_come_and_go(tmp_path):
    reloader, site = ModelReloader("drones", tmp_path, [].append), Site("drones", tmp_path)
    with site.editing() as draft:
        draft.mark({"wifi": Kind.UNSTATED})
    reloader.reload_if_changed()
    assert reloader.recogniser.kind("wifi") is Kind.UNSTATED
    site.path.unlink()
    reloader.reload_if_changed()
    assert reloader.recogniser.kind("wifi") is Kind.HARMLESS


def test_a_lost_enrolment_is_trouble_until_it_is_removed(tmp_path):
    (tmp_path / "site").mkdir()
    shutil.copy(Path(__file__).parents[1] / "model/format_1/site/fa21ad3dbacf1833.json", tmp_path / "site")
    reloader = ModelReloader("drones", tmp_path, (notices := []).append)
    with Site("drones", tmp_path).editing() as draft:
        draft.remove("meter")
    reloader.reload_if_changed()
    lost, over = (each for each in notices if each.topic == "site")
    assert (lost.trouble, lost.message.split()[0], over.trouble) == (True, "meter", False)


class Meter(Source):
    def read(self, stop):
        yield from (Chunk.of(block, CENTER_HZ) for block in on_air(["meter"] * 24, 0)[0].reshape(-1, SLOT))


def edit_names(models, site):
    """Change the name "meter" in each way, and leave it as it was."""
    models.change("meter", "gas", Kind.HARMLESS)
    assert models.names == {"gas": Kind.HARMLESS} and "gas" in site.open().manifest.harmless
    models.undo()
    models.remove("meter")
    assert (models.names, models.undoable) == ({}, "The name meter is removed.")
    models.undo()
    assert [each.labels for each in models.renamings()][-4:] == [
        {"meter": "gas"},
        {"gas": "meter"},
        {"meter": None},
        {},
    ]
    models.change("meter", "meter", Kind.DRONE)
    with site.editing() as draft:  # which an undo would lose
        draft.describe("meter", "The gas meter")
    models.policy = Policy(allowed=("meter",))
    refused = [models.undo, lambda: models.remove("wifi"), lambda: models.change("meter", "wifi", Kind.DRONE)]
    for edit in (*refused, lambda: models.remove("meter")):
        with pytest.raises(InputError):
            edit()
    assert "meter" in site.open().manifest.drones


@pytest.mark.parametrize("folder", ["own", "fleet"])
def test_a_console_name_goes_into_a_users_file_and_outlives_only_a_fleets(folder, tmp_path):
    base, path = open_model("drones"), tmp_path / folder / "model.rfw"
    path.parent.mkdir()
    save_model(base, path)
    source = Meter(name="air", sample_rate_hz=RATE_HZ, center_frequency_hz=CENTER_HZ, pace="reader")
    watch = Watch(source, WatchOptions(model=str(path), home=tmp_path, waterfall=True))
    for event in watch.events():
        if isinstance(event, Alert) and event.event == "appeared" and not event.track.label:
            watch.console_state.name_track(event.track.id, "meter", Kind.DRONE)
    assert ("meter" in load_model(path).manifest.drones) == (folder == "own")
    if folder == "own":  # the test of the page does the same to additions
        edit_names(watch.console_state.models, Site(path, tmp_path))
    save_model(replace(base, manifest=base.manifest.model_copy(update={"data": "the next round"})), path)
    model = ModelReloader(str(path), tmp_path, pytest.fail).recogniser.model
    labels = [each.verdict.label for each in scanned(model, record(tmp_path / "later", ["meter"] * 4)) if each.drone]
    assert ("meter" in labels) == (folder == "fleet")
