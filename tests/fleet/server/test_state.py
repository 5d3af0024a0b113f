import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from scripted import enrolled, execute

from rfwarden.core.errors import InputError
from rfwarden.fleet.protocol import sha256
from rfwarden.fleet.server import registry
from rfwarden.fleet.server.approvals import approve
from rfwarden.fleet.server.state import Head, verified_entries


@pytest.fixture(autouse=True)
def history(fleet):
    enrolled(fleet, "north", "a")
    approve(fleet, None)
    registry.revoke(fleet, "north")


def events(fleet):
    with fleet.database.transaction() as connection:
        return [entry.event for _, entry in verified_entries(connection, fleet.setup.pins.signing_key)]


def test_it_holds_what_happened(fleet):
    assert events(fleet) == ["created", "invited", "enrolled", "approved", "revoked"]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("UPDATE audit SET entry = substr(entry, 1, 70) WHERE number = 3", "entry 3: is not as the fleet signed"),
        ("UPDATE audit SET entry = 'text' WHERE number = 3", "entry 3: is not as the fleet signed"),
        ("UPDATE audit SET number = 9 WHERE number = 2", "entry 3: does not follow"),
        ("DELETE FROM audit WHERE number = 1", "entry 2: does not follow"),
        ("DELETE FROM audit WHERE number = 3", "entry 4: does not follow"),
        ("DELETE FROM audit WHERE number > 3", "has lost its last entries"),
        ("DELETE FROM audit", "has lost its last entries"),
        ("DELETE FROM facts WHERE name = 'head'", "has lost its last entries"),
        ("UPDATE facts SET value = 'zz' WHERE name = 'head'", "has lost its last entries"),
    ],
)
def test_a_change_shows_and_later_entries_do_not_heal_it(fleet, query, message):
    execute(fleet, query)
    with pytest.raises(InputError, match=message):
        events(fleet)
    registry.invite(fleet, "south")
    with pytest.raises(InputError, match="audit"):
        events(fleet)


def test_an_edited_word_shows(fleet):
    ((entry,),) = execute(fleet, "SELECT entry FROM audit WHERE number = 3")
    execute(fleet, "UPDATE audit SET entry = ? WHERE number = 3", entry.replace(b"north", b"south"))
    with pytest.raises(InputError, match="entry 3: is not as the fleet signed"):
        events(fleet)


def test_a_cut_log_with_a_forged_head_is_not_healed_by_the_next_entry(fleet):
    ((last,),) = execute(fleet, "SELECT entry FROM audit WHERE number = 3")
    execute(fleet, "DELETE FROM audit WHERE number > 3")
    forged = Head(sha256=sha256(last)).seal(Ed25519PrivateKey.generate())
    execute(fleet, "UPDATE facts SET value = ? WHERE name = 'head'", forged.hex())
    registry.invite(fleet, "south")
    with pytest.raises(InputError, match="does not follow"):
        events(fleet)


def test_a_log_that_was_emptied_is_not_healed_by_the_next_entry(fleet):
    execute(fleet, "DELETE FROM audit")
    execute(fleet, "DELETE FROM facts WHERE name = 'head'")
    registry.invite(fleet, "south")
    with pytest.raises(InputError, match="does not follow"):
        events(fleet)
