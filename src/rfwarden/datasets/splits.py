"""Splitting recordings, and guarding against leakage between the sides of a split.

Recordings are always split whole: into training and held-out ones, and among sensors. A hash of the samples finds the
same recording under another name or in another container. The hashes of a model's training recordings, its
provenance, stay in the home folder, because models are shared.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rfwarden.core.arrays import Integers, digest
from rfwarden.core.atomic import replacing
from rfwarden.core.errors import InputError
from rfwarden.core.progress import Progress, silent
from rfwarden.datasets.labelled import Labelled, annotated_regions, find_set, read_labelled
from rfwarden.datasets.noisy_drone import Window
from rfwarden.model.model import Model
from rfwarden.recordings import Overrides, open_recording, require_recordings
from rfwarden.storage import home_folder, home_path

Sensors = dict[str, list[Labelled]]
"""Each sensor's recordings, by its name."""

PROVENANCE_FOLDER = "trained"


def read_sites(folder: Path, overrides: Overrides) -> Sensors:
    """Read DIR/site/label/recording, with one sensor for each site."""
    if found := find_set(folder, overrides):
        raise InputError(folder, f"is a {found.name} set, which has no sites", "Use --sensors")
    paths = require_recordings(folder, overrides).recordings
    if stray := next((path for path in paths if folder in (path, path.parent)), None):
        raise InputError(stray, "belongs to no site", "Lay the recordings out as DIR/site/label/recording")
    if all(path.parent.parent == folder for path in paths) and not annotated_regions(
        open_recording(paths[0], overrides)
    ):
        raise InputError(
            folder, "has one level of subfolders, and sites need two", "If those are labels, leave out --sites"
        )
    sites = sorted(path for path in folder.iterdir() if path.is_dir() and not path.name.startswith("."))
    return {site.name: read_labelled(site, overrides) for site in sites}


def partition(
    items: Sequence[Labelled], count: int, rng: np.random.Generator, label_skew: float | None = None
) -> Sensors:
    """Partition recordings among `count` sensors, as `partition_rows` does."""
    if count > len(items):
        raise InputError("--sensors", f"{count} sensors cannot share {len(items)} recordings", "Ask for fewer sensors")
    kinds = sorted({item.labels for item in items})
    partitions = partition_rows(np.array([kinds.index(item.labels) for item in items]), count, rng, label_skew)
    return {name: [items[index] for index in rows] for name, rows in partitions.items()}


def partition_rows(
    labels: Integers, count: int, rng: np.random.Generator, label_skew: float | None
) -> dict[str, Integers]:
    """Return each sensor's indices into `labels`, (n,).

    The partition is stratified, so each sensor gets a like share of each label. With `label_skew`, each label's shares
    are drawn from a symmetric Dirichlet distribution of that concentration, which makes the sensors non-IID.

    >>> labels = np.array([0, 0, 1, 1])
    >>> partitions = partition_rows(labels, 2, np.random.default_rng(0), None)
    >>> {name: labels[rows].tolist() for name, rows in partitions.items()}
    {'sensor-1': [0, 1], 'sensor-2': [0, 1]}
    """
    order = rng.permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    owners = np.arange(len(labels)) % count
    if label_skew:
        sizes = np.unique(labels, return_counts=True)[1]
        owners = np.concatenate([rng.choice(count, size, p=rng.dirichlet([label_skew] * count)) for size in sizes])
    return {name: np.sort(order[owners == index]) for index, name in enumerate(sensor_names(count))}


def sensor_names(count: int) -> list[str]:
    """Return names whose numbers are padded, so that they sort in this order."""
    return [f"sensor-{index + 1:0{len(str(count))}}" for index in range(count)]


def hold_out(sensors: Sensors, share: float, rng: np.random.Generator) -> Sensors:
    """Mark about `share` of each label's recordings as held out, but never its last one for training.

    Recordings with the same `content` count as one, and stay on one side.
    """
    copies: defaultdict[object, list[tuple[str, int]]] = defaultdict(list)
    for name, items in sensors.items():
        for index, item in enumerate(items):
            copies[item.content or (name, index)].append((name, index))
    places = list(copies.values())
    totals = Counter(label for (name, index), *_ in places for label in sensors[name][index].labels)
    taken: defaultdict[str, int] = defaultdict(int)
    marked = {name: list(items) for name, items in sensors.items()}
    for place in rng.permutation(len(places)):
        name, index = places[place][0]
        item = sensors[name][index]
        if share and all(
            taken[label] < min(max(round(share * totals[label]), 1), totals[label] - 1) for label in item.labels
        ):
            for name, index in places[place]:
                marked[name][index] = replace(sensors[name][index], held_out=True)
            for label in item.labels:
                taken[label] += 1
    return marked


def identified(items: Sequence[Labelled], progress: Progress = silent) -> list[Labelled]:
    """Return the recordings, each with the hash of its samples as `content`. This reads every sample."""
    found = []
    for item in items:
        found.append(replace(item, content=item.content or item.recording.content_hash()))
        progress("Comparing recordings", len(found), len(items))
    return found


def refuse_two_labels(items: Iterable[Labelled]) -> None:
    """Raise `InputError` if the same samples have different labels in two places."""
    first: dict[str | None, Labelled] = {}
    for item in items:
        if (other := first.setdefault(item.content, item)).labels != item.labels:
            own, others = (", ".join(each.labels) or "noise" for each in (item, other))
            cause = f"is labelled {own}, and has the same samples as {_name(other)}, which is labelled {others}"
            raise InputError(_name(item), cause, "Remove one. If it holds both emitters, annotate them in one copy")


def refuse_shared(items: Iterable[Labelled], others: Iterable[Labelled], others_are: str) -> None:
    """Raise `InputError` if a recording is also among `others`, which `others_are` describes."""
    by_content = {item.content: item for item in others}
    for item in items:
        if other := by_content.get(item.content):
            cause = f"has the same samples as {_name(other)}, which is {others_are}"
            raise InputError(_name(item), cause, "Keep each recording on one side only")


def refuse_trained(items: Sequence[Labelled], trained_on: Container[str]) -> None:
    """Raise `InputError` if a recording's hash is among those that a model was trained on."""
    if seen := [item for item in items if item.content in trained_on]:
        cause = "is a recording that the model was trained on"
        cause += f" (as are {len(seen) - 1} more of these {len(items)})" * (len(seen) > 1)
        raise InputError(_name(seen[0]), cause, "Test on other recordings, or give --on-training-data if you mean it")


def _name(item: Labelled) -> str:
    recording = item.recording
    return f"{recording.path} (window {recording.number})" if isinstance(recording, Window) else str(recording.path)


def record_provenance(model: Model, items: Iterable[Labelled], home: Path | None) -> None:
    """Store the recordings' hashes under a digest of the weights, which renaming, enrolling and calibrating keep."""
    with replacing(home_folder(home, PROVENANCE_FOLDER) / digest(model.weights), secret=True) as file:
        file.writelines(f"{item.content}\n".encode() for item in items)


def trained_on(model: Model, home: Path | None) -> set[str] | None:
    """Return the hashes of the model's training recordings, or None if it was not trained with this home."""
    path = home_path(home) / PROVENANCE_FOLDER / digest(model.weights)
    try:
        return set(path.read_text("latin-1").split())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise InputError(path, f"cannot be read ({error.strerror})", "Give another folder with --home") from error
