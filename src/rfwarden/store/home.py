"""A sensor's home folder."""

from pathlib import Path

import platformdirs

from rfwarden.core.errors import InputError


def home_folder(home: Path | None, name: str) -> Path:
    """A folder inside `home`, or inside the platform's usual place. Only its owner can read it."""
    folder = (home or platformdirs.user_data_path("rfwarden", appauthor=False)) / name
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(folder, f"cannot be made ({error.strerror})", "Give another folder with --home") from error
    return folder
