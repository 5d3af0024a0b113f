import pytest

from rfwarden.core.errors import InputError
from rfwarden.core.labels import clean_label


@pytest.mark.parametrize(
    ("text", "label"), [(" gate ", "gate"), ("cafe\u0301", "caf\u00e9"), ("[red]", "[red]"), ("門 1", "門 1")]
)
def test_a_label_is_trimmed_and_composed(text, label):
    assert clean_label(text, "source") == label


@pytest.mark.parametrize("text", ["", " ", "x" * 201, "a\nb", "\x1b[2J", "caf\udce9", "unknown", " Unknown"], ids=ascii)
def test_some_text_cannot_be_a_label(text):
    with pytest.raises(InputError, match=r"^source: .* cannot be a label"):
        clean_label(text, "source")
