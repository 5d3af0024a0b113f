"""The names of classes."""

import unicodedata

from rfwarden.core.errors import InputError

UNKNOWN = "unknown"
"""What people are shown for a burst with no label, and so not a label itself."""
LONGEST_LABEL = 200


def clean_label(text: str, source: object) -> str:
    """The label as it is stored. macOS and Linux spell accents in folder names differently."""
    label = unicodedata.normalize("NFC", text.strip())
    if not label or len(label) > LONGEST_LABEL or any(unicodedata.category(c) in ("Cc", "Cs") for c in label):
        raise InputError(str(source), f"{text!r} cannot be a label", f"Use 1 to {LONGEST_LABEL} printable characters")
    if label.casefold() == UNKNOWN:
        raise InputError(
            str(source),
            f"{text!r} cannot be a label, as it is the answer for emitters that the model does not know",
            "Rename it, or keep those recordings apart for `evaluate --unknown`",
        )
    return label
