"""`rfwarden demo`"""


def demo() -> None:
    """Demo."""
