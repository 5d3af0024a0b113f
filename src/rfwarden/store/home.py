"""A sensor's home folder."""

from pathlib import Path

import platformdirs

from rfwarden.core.folders import make_folder


def home_path(home: Path | None) -> Path:
    return home or platformdirs.user_data_path("rfwarden", appauthor=False)


def home_folder(home: Path | None, name: str) -> Path:
    """A folder inside `home`, or inside the platform's usual place. Only its owner can read it."""
    return make_folder(home_path(home) / name, "--home", mode=0o700)
