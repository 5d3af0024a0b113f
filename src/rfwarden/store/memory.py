"""What a participant keeps from round to round, on disk."""

from collections import UserDict
from pathlib import Path

from rfwarden.core.arrays import Floats
from rfwarden.store.checkpoint import Checkpoint


class StoredMemory(UserDict[str, Floats]):
    def __init__(self, folder: Path, run: str) -> None:
        """Drops what other runs left in `folder`."""
        for path in folder.glob("*.safetensors"):
            if not path.name.startswith(f"{run}."):
                path.unlink()
        self._checkpoint = Checkpoint(folder, run)
        self.data = self._checkpoint.load() or {}

    def __setitem__(self, name: str, value: Floats) -> None:
        self.data[name] = value
        self._checkpoint.save(self.data)
