"""Users' text on its way to a terminal."""


def printable(value: object) -> str:
    """With control characters spelled out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(value))
