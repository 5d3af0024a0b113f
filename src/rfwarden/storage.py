"""Where rfwarden keeps its state: the home folder, and SQLite files with a format version."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import platformdirs

from rfwarden.core.atomic import make_folder
from rfwarden.core.errors import InputError

_WAIT_S = 60


def home_path(home: Path | None) -> Path:
    """Return `home` or, if it is None, the platform's folder for user data."""
    return home or platformdirs.user_data_path("rfwarden", appauthor=False)


def home_folder(home: Path | None, name: str) -> Path:
    """Make and return the folder `name` inside the home folder. Only its owner can read it."""
    return make_folder(home_path(home) / name, "--home", mode=0o700)


class Database:
    """An SQLite file with a format version, which several threads and processes may share."""

    def __init__(self, path: Path, version: int, schema: str) -> None:
        self.path = path
        with self.transaction(writing=False) as connection:
            if connection.execute("PRAGMA user_version").fetchone() == (version,):
                return
        with self.transaction() as connection:
            (found,) = connection.execute("PRAGMA user_version").fetchone()
            if found > version:
                cause = f"has format {found}, and this rfwarden reads up to {version}"
                raise InputError(path, cause, "Upgrade rfwarden")
            if not found:
                for statement in (*schema.split(";"), f"PRAGMA user_version = {version}"):
                    connection.execute(statement)

    @contextmanager
    def transaction(self, writing: bool = True) -> Iterator[sqlite3.Connection]:
        """Yield a connection. What it wrote is on the disk when the block ends, and undone if the block raises.

        Writers take turns.
        """
        try:
            with closing(sqlite3.connect(self.path, _WAIT_S, isolation_level=None)) as connection, connection:
                connection.execute("PRAGMA synchronous = EXTRA")
                connection.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
                yield connection
        except sqlite3.Error as error:
            remedy = "Check that the disk has room and is writable. If the file is damaged, restore it from a backup"
            raise InputError(self.path, f"cannot be used ({error})", remedy) from error
