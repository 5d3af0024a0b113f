"""Folders of derived data, kept by key within a quota. Any of them may be deleted between runs."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rfwarden.core.errors import InputError

_QUOTA_BYTES = 4 << 30
_IN_USE_S = 3600  # a run may have this entry open, or still be writing it


class Cache:
    def __init__(self, folder: Path, quota_bytes: int = _QUOTA_BYTES) -> None:
        self._folder = folder
        self._quota_bytes = quota_bytes

    def entry(self, key: str, fill: Callable[[Path], None]) -> Path:
        """The folder for `key`. If there is none, `fill` writes it, and it appears whole or not at all."""
        entry = self._folder / key
        try:
            if not entry.exists():
                self._trim()
                with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
                    draft = Path(scratch, key)
                    draft.mkdir()
                    fill(draft)
                    if not entry.exists():
                        draft.rename(entry)
            os.utime(entry)
        except OSError as error:
            remedy = "Make room, or give another folder with --home"
            raise InputError(self._folder, f"cannot be written ({error.strerror})", remedy) from error
        return entry

    def discard(self, key: str) -> None:
        shutil.rmtree(self._folder / key)

    def _trim(self) -> None:
        entries = []
        for entry in self._folder.iterdir():
            with suppress(FileNotFoundError):  # another run has just moved its draft, or trimmed this entry
                entries.append((entry.stat().st_mtime, sum(file.stat().st_size for file in entry.rglob("*")), entry))
        used = 0
        for last_used, size, entry in sorted(entries, reverse=True):
            used += size
            if used > self._quota_bytes and time.time() - last_used > _IN_USE_S:
                shutil.rmtree(entry, ignore_errors=True)
