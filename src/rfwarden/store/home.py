"""A sensor's home folder."""

from pathlib import Path

import platformdirs

from rfwarden.core.folders import make_folder


def home_folder(home: Path | None, name: str) -> Path:
    """A folder inside `home`, or inside the platform's usual place. Only its owner can read it."""
    folder = (home or platformdirs.user_data_path("rfwarden", appauthor=False)) / name
    return make_folder(folder, "--home", mode=0o700)
