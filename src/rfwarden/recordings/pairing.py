"""Which metadata file belongs to which file of samples."""

import os
from pathlib import Path

from rfwarden.core.errors import InputError
from rfwarden.recordings.compression import DECODERS
from rfwarden.recordings.extensions import SIGMF_DATA, SIGMF_META, in_either_case, suffix_of, unpacked_name
from rfwarden.recordings.metadata import read_document


def complete_stem(path: Path) -> Path:
    """The file that a bare SigMF stem stands for. Any other path is returned as it is."""
    suffixes = (SIGMF_META, SIGMF_DATA, SIGMF_META.upper(), SIGMF_DATA.upper())
    candidates = (path, *(Path(f"{path}{suffix}") for suffix in suffixes))
    return next((candidate for candidate in candidates if os.path.lexists(candidate)), path)


def other_half(path: Path) -> Path:
    """The .sigmf-data for a .sigmf-meta, and the reverse."""
    suffix = SIGMF_DATA if suffix_of(path) == SIGMF_META else SIGMF_META
    expected = path.with_suffix(suffix.upper() if path.suffix.isupper() else suffix)
    return in_either_case(expected) or expected


def data_beside(metadata_path: Path) -> Path:
    """The .sigmf-data of the same stem, or else a compressed one."""
    plain = other_half(metadata_path)
    candidates = (plain, *(Path(f"{plain}{suffix}") for suffix in DECODERS))
    return next((candidate for candidate in candidates if os.path.lexists(candidate)), plain)


def data_named_by(metadata_path: Path) -> Path:
    dataset = read_document(metadata_path)["global"].get("core:dataset")
    return metadata_path.parent / dataset if dataset and isinstance(dataset, str) else data_beside(metadata_path)


def find_metadata(data_path: Path) -> Path | None:
    """The metadata beside a file of samples, if it describes that file and not a namesake."""
    for candidate in _metadata_names(data_path):
        if os.path.lexists(candidate) and data_named_by(candidate) == data_path:
            return candidate
    return None


def free_metadata_name(data_path: Path) -> Path:
    """A name that `find_metadata` will try, and that no other recording has or expects."""
    for candidate in _metadata_names(data_path):
        partner = other_half(candidate)
        if not os.path.lexists(candidate) and (partner == data_path or not os.path.lexists(partner)):
            return candidate
    raise InputError(data_path, f"cannot be annotated: {candidate.name} belongs to another recording", "Rename it")


def _metadata_names(data_path: Path) -> tuple[Path, ...]:
    if suffix_of(unpacked_name(data_path)) == SIGMF_DATA:
        return (other_half(unpacked_name(data_path)),)
    # Other SigMF tools expect the first. The second lets a.cu8 and a.wav share a folder.
    names = data_path.with_suffix(SIGMF_META), Path(f"{data_path}{SIGMF_META}")
    return tuple(in_either_case(name) or name for name in names)
