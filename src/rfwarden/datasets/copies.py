"""Noticing the same samples in two places, under any name and in any container."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import replace

from rfwarden.core.errors import InputError
from rfwarden.core.progress import Progress, silent
from rfwarden.datasets.labelled import Labelled
from rfwarden.datasets.window import Window


def identified(items: Sequence[Labelled], progress: Progress = silent) -> list[Labelled]:
    """The same, each with its `content`. This reads every sample."""
    found = []
    for item in items:
        found.append(replace(item, content=item.content or item.recording.content_hash()))
        progress("Comparing recordings", len(found), len(items))
    return found


def refuse_two_labels(items: Iterable[Labelled]) -> None:
    first: dict[str | None, Labelled] = {}
    for item in items:
        if (other := first.setdefault(item.content, item)).labels != item.labels:
            own, others = (", ".join(each.labels) or "noise" for each in (item, other))
            cause = f"is labelled {own}, and has the same samples as {_name(other)}, which is labelled {others}"
            raise InputError(_name(item), cause, "Remove one. If it holds both emitters, annotate them in one copy")


def refuse_shared(items: Iterable[Labelled], others: Iterable[Labelled], others_are: str) -> None:
    by_content = {item.content: item for item in others}
    for item in items:
        if other := by_content.get(item.content):
            cause = f"has the same samples as {_name(other)}, which is {others_are}"
            raise InputError(_name(item), cause, "Keep each recording on one side only")


def refuse_trained(items: Sequence[Labelled], trained_on: Container[str]) -> None:
    if seen := [item for item in items if item.content in trained_on]:
        cause = "is a recording that the model was trained on"
        cause += f" (as are {len(seen) - 1} more of these {len(items)})" * (len(seen) > 1)
        raise InputError(_name(seen[0]), cause, "Test on other recordings, or give --on-training-data if you mean it")


def _name(item: Labelled) -> str:
    recording = item.recording
    return f"{recording.path} (window {recording.number})" if isinstance(recording, Window) else str(recording.path)
