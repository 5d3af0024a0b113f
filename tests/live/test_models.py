import pytest

from rfwarden.core.labels import Kind
from rfwarden.live.models import ModelKeeper
from rfwarden.model.file import open_model, save_model
from rfwarden.workflows.site import Site


@pytest.mark.parametrize("kept_share", [0, 0.5, None])
def test_a_damaged_new_model_is_not_taken(kept_share, tmp_path):
    save_model(open_model("drones"), path := tmp_path / "site.rfw")
    notices, whole = [], path.read_bytes()
    keeper = ModelKeeper(str(path), tmp_path, notices.append)
    old = keeper.recogniser
    path.unlink() if kept_share is None else path.write_bytes(whole[: int(kept_share * len(whole))])
    keeper.look()
    keeper.look()
    assert keeper.recogniser is old
    path.write_bytes(whole)
    keeper.look()
    assert keeper.recogniser is not old and [each.trouble for each in notices] == [True, False]


def test_additions_are_followed_as_they_come_and_go(tmp_path):
    keeper, site = ModelKeeper("drones", tmp_path, [].append), Site("drones", tmp_path)
    with site.editing() as draft:
        draft.mark({"wifi": Kind.UNSTATED})
    keeper.look()
    assert keeper.recogniser.kind("wifi") is Kind.UNSTATED
    site.path.unlink()
    keeper.look()
    assert keeper.recogniser.kind("wifi") is Kind.HARMLESS
