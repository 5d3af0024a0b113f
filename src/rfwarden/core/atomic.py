"""Files and folders that users name: atomic writes, and errors that say what to do."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from rfwarden.core.errors import InputError


@contextmanager
def replacing(path: Path, secret: bool = False) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` only if the block ends without an error.

    A symbolic link is followed, and an existing file keeps its permissions. Only its owner can read a `secret` one.
    """
    target = Path(os.path.realpath(path))  # Path.resolve raises RuntimeError on a loop of links
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        if target.exists() and not target.is_file():
            raise InputError(path, "is a folder, a pipe or a device", "Give the name of an ordinary file")
        with open(draft, "xb", opener=partial(os.open, mode=0o600 if secret else 0o666)) as file:
            if target.exists() and not secret:
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise InputError(
            path, f"cannot be written ({error.strerror})", "Check that its folder exists, is writable and has room"
        ) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def make_folder(folder: Path, option: str, mode: int = 0o777) -> Path:
    """Make the folder and its parents. If that fails, the error points to `option`."""
    try:
        folder.mkdir(mode=mode, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(folder, f"cannot be made ({error.strerror})", f"Give another folder with {option}") from error
    return folder
