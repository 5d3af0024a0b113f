import pytest
from planned import NAMES, begin, commit, end, latest, offer
from scripted import enrolled, standing
from stub_fleet import WEIGHTS

from rfwarden.core.arrays import digest
from rfwarden.core.errors import InputError
from rfwarden.federated.messages import Reason, RoundRecord, Task
from rfwarden.federated.settings import Settings
from rfwarden.federated.state import RunState
from rfwarden.fleet.server import registry, runs
from rfwarden.fleet.server.approvals import allow_private, approve, withdraw
from rfwarden.fleet.server.runs import Waiting, is_superseded, require_quorum


@pytest.fixture
def three(fleet):
    """Only west holds b."""
    for name, labels in zip(NAMES, ("a", "a", "ab"), strict=True):
        enrolled(fleet, name, labels)
    approve(fleet, None)
    return fleet


def test_a_run_waits_for_offers_approval_and_a_holder_of_each_label(fleet):
    with pytest.raises(Waiting, match="sensors that offer labels"):
        begin(fleet)
    enrolled(fleet, "north", "ab")
    with pytest.raises(Waiting, match="fleet approve"):
        begin(fleet)
    approve(fleet, ["b"])
    with pytest.raises(Waiting, match="usable recordings of b"):
        begin(fleet, present=())
    assert begin(fleet).announcement.config.spec.labels == ("b",)


def set_rounds(fleet):
    (fleet.folder / "settings.toml").write_text("training.rounds = 3")


def add_label(fleet):
    offer(fleet, "east", labels=("a", "c"))
    approve(fleet, None)


@pytest.mark.parametrize(
    "news",
    [set_rounds, add_label, lambda f: offer(f, "east", edition="1" * 32), lambda f: registry.revoke(f, "east")],
    ids=["settings", "label", "recordings", "revocation"],
)
def test_only_news_starts_another_run(three, news):
    begin(three)
    end(three)
    (three.folder / "settings.toml").write_text("fleet.most_strikes = 2")
    with pytest.raises(Waiting, match="Run 1 released version 1"):
        begin(three)
    news(three)
    assert begin(three).number == 2


@pytest.mark.parametrize("news", [set_rounds, add_label])
@pytest.mark.parametrize("epsilon", [None, 3])
def test_news_ends_a_run_unless_it_has_spent_privacy(three, news, epsilon):
    offer(three, "north", epsilon=epsilon)
    allow_private(three, 3)
    assert begin(three).announcement.config.private == bool(epsilon)
    commit(three)
    assert not is_superseded(three, latest(three))
    news(three)
    assert is_superseded(three, latest(three)) == (not epsilon)
    registry.revoke(three, "west")
    assert is_superseded(three, latest(three)) == (not epsilon)


def test_a_run_keeps_its_compression_until_the_operator_names_another(three):
    path = three.folder / "settings.toml"
    path.write_text("compression = {top_k = 1, bits = 32}")  # as every run of 0.2.0 was signed by default
    begin(three)
    path.write_text("")
    assert not is_superseded(three, latest(three))
    end(three)
    with pytest.raises(Waiting, match="Run 1 released"):
        begin(three)
    offer(three, "east", edition="1" * 32)
    assert begin(three).config.settings.compression.top_k == 0.08
    path.write_text("compression.top_k = 1")
    assert is_superseded(three, latest(three))


def test_a_run_does_not_wait_for_sensors_that_have_nothing_left(three):
    run = begin(three)
    for name in NAMES[:2]:
        offer(three, name, ready=False)
    require_quorum(three, run, ["west"], every_label=True)
    assert is_superseded(three, run)
    commit(three)
    assert not is_superseded(three, latest(three))


def test_a_sensor_that_cannot_read_its_recordings_keeps_its_labels(three):
    offer(three, "west", labels=(), ready=False)
    assert (standing(three, "west").offer.labels, standing(three, "west").offer.ready) == (("a", "b"), False)


def test_approving_a_known_label_for_another_sensor_starts_a_run_and_withdrawing_drops_it(three):
    offer(three, "east", labels=("a", "b"))
    begin(three)
    end(three)
    approve(three, ["b"], "east")
    assert begin(three).number == 2
    end(three)
    withdraw(three, "b")
    assert begin(three).announcement.config.spec.labels == ("a",)
    with pytest.raises(InputError, match="is not approved for any sensor"):
        withdraw(three, "b")


def test_the_opening_of_a_private_run_has_spent_privacy_too(three):
    offer(three, "north", epsilon=3)
    allow_private(three, 3)
    run, state = begin(three), RunState.new(WEIGHTS, Settings())
    set_rounds(three)
    assert is_superseded(three, run)
    runs.commit(three, run, state, [RoundRecord(0, Task.STATISTICS, NAMES, NAMES, (), (), {}, {}, 1)])
    assert not is_superseded(three, latest(three))


def test_rounds_need_half_the_sensors_and_the_closing_every_label(three):
    run = begin(three)
    require_quorum(three, run, NAMES[:2], every_label=False)
    with pytest.raises(Waiting, match="Offline: east, north"):
        require_quorum(three, run, ["west"], every_label=False)
    with pytest.raises(Waiting, match="recordings of b"):
        require_quorum(three, run, NAMES[:2], every_label=True)


def test_a_committed_round_is_there_after_a_restart(three):
    run, record = begin(three), commit(three, NAMES[:2], (("west", Reason.NOT_FINITE),))
    state = runs.load_state(three, run)
    assert (state.progression.rounds_finished, digest(state.shared.weights)) == (1, digest(WEIGHTS))
    with three.database.transaction() as connection:
        assert runs.run_records(connection, run) == [record]


def test_five_refusals_in_a_row_bring_quarantine_until_it_is_lifted(three):
    begin(three)
    for number in range(9):
        refused = ("east", Reason.EXPIRED), ("west", Reason.NOT_FINITE)
        commit(three, *((("west",), ()) if number == 4 else ((), refused)))
    with pytest.raises(InputError, match="is not in quarantine"):
        registry.reinstate(three, "west")
    commit(three, (), refused)
    assert [standing(three, name).standing for name in NAMES] == ["good", "good", "quarantined"]
    registry.reinstate(three, "west")
    assert (standing(three, "west").standing, standing(three, "west").strikes) == ("good", 0)


def test_a_model_claims_the_largest_budget_and_none_if_any_sensor_has_none(three):
    offer(three, "east", epsilon=1)
    offer(three, "north", epsilon=3)
    begin(three)
    records = [commit(three, NAMES[:2]), commit(three, NAMES)]
    with three.database.transaction() as connection:
        assert (runs.claimed_epsilon(connection, records[:1]), runs.claimed_epsilon(connection, records)) == (3, None)
