"""Opening a file for reading, with the operating system's refusals as InputError."""

import stat
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

from rfwarden.core.errors import InputError


@contextmanager
def explaining(path: Path) -> Iterator[None]:
    """Turn an OSError in the block into an InputError about `path`."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError) as error:
        raise InputError(path, "does not exist", "Check the path") from error
    except OSError as error:
        raise InputError(path, f"cannot be read ({error.strerror})", "Check the path and its permissions") from error


def size_of(path: Path) -> int:
    """The length of a regular file that holds something."""
    with explaining(path):
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            # A folder that cannot be listed reports that instead.
            next(path.iterdir(), None)
            raise InputError(path, "is a folder", "Name a recording inside it")
    if not stat.S_ISREG(status.st_mode):
        raise InputError(path, "is a pipe or a device, not a file", "Save the samples to a file first")
    if status.st_size == 0:
        raise InputError(path, "is empty", "Record or copy it again")
    return status.st_size


@contextmanager
def reading(path: Path) -> Iterator[BufferedReader]:
    # Opening a pipe would wait for ever.
    size_of(path)
    with explaining(path), path.open("rb") as file:
        yield file
