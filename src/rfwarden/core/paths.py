"""Paths as Python callers give them: strings or path objects, and one or several."""

import os
from collections.abc import Iterable
from pathlib import Path

StrPath = str | os.PathLike[str]
Paths = StrPath | Iterable[StrPath]


def each_path(given: Paths) -> list[StrPath]:
    """Return one path, or several, as a list, and spelled as they were. A string is one path."""
    return [given] if isinstance(given, str | os.PathLike) else list(given)


def as_paths(given: Paths) -> list[Path]:
    """Return one path, or several, as a list of path objects.

    >>> [each.name for each in as_paths("a.cu8") + as_paths(("b", Path("c")))]
    ['a.cu8', 'b', 'c']
    """
    return [Path(each) for each in each_path(given)]


def optional_path(given: StrPath | None) -> Path | None:
    return None if given is None else Path(given)
