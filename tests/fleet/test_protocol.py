import pytest

from rfwarden.core.errors import InputError
from rfwarden.fleet.protocol import Offer, Token
from rfwarden.fleet.server.registry import invite


@pytest.mark.parametrize(
    "paste",
    [
        str,
        lambda text: f"  {text}\r\n",
        lambda text: "\n".join(text[start : start + 72] for start in range(0, len(text), 72)),
        str.lower,
        str.upper,
        lambda text: f"\ufeff{text}",
    ],
    ids=["as printed", "padded", "wrapped", "lower case", "upper case", "from a file with a byte order mark"],
)
def test_a_token_survives_pasting(fleet, paste):
    token = invite(fleet, "north")
    assert str(token).isalnum()
    assert Token.parse(paste(str(token))) == token


def test_a_cut_or_mistyped_token_is_refused(fleet):
    text = str(invite(fleet, "north"))
    for bad in ("", "north", "é", text[:-8], text[10:], text[:99] + "AB"[text[99] == "A"] + text[100:]):
        with pytest.raises(InputError, match="cut off or mistyped"):
            Token.parse(bad)


@pytest.mark.parametrize("labels", [("a\x1b[2J",), ("",), ("Unknown",), ("x" * 201,), tuple(map(str, range(257)))])
def test_an_offer_of_bad_labels_is_refused(labels):
    with pytest.raises(ValueError, match="labels"):
        Offer(labels=labels)
