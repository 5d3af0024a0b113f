"""Making a folder that an option names."""

from pathlib import Path

from rfwarden.core.errors import InputError


def make_folder(folder: Path, option: str, mode: int = 0o777) -> Path:
    """Make it and its parents. If that fails, the error points to `option`."""
    try:
        folder.mkdir(mode=mode, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(folder, f"cannot be made ({error.strerror})", f"Give another folder with {option}") from error
    return folder
