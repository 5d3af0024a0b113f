"""Which recordings a model was trained on. It stays in the home folder, as models are shared and hashes are not."""

from collections.abc import Iterable
from pathlib import Path

from rfwarden.core.atomic import replacing
from rfwarden.core.errors import InputError
from rfwarden.core.messages import digest
from rfwarden.datasets.labelled import Labelled
from rfwarden.model.model import Model
from rfwarden.store.home import home_folder, home_path

FOLDER = "trained"


def remember(model: Model, items: Iterable[Labelled], home: Path | None) -> None:
    """Keyed by the network's weights, which renaming, enrolling and calibrating leave alone."""
    with replacing(home_folder(home, FOLDER) / digest(model.weights), secret=True) as file:
        file.writelines(f"{item.content}\n".encode() for item in items)


def trained_on(model: Model, home: Path | None) -> set[str] | None:
    """The hashes of its recordings; None if it was not trained with this home."""
    path = home_path(home) / FOLDER / digest(model.weights)
    try:
        return set(path.read_text("latin-1").split())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise InputError(path, f"cannot be read ({error.strerror})", "Give another folder with --home") from error
