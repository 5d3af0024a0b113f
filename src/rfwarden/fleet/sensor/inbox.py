"""The models that a sensor has been sent."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from rfwarden.core.atomic import replacing
from rfwarden.core.errors import InputError
from rfwarden.core.messages import Reason, Refusal
from rfwarden.fleet.protocol import Release, sha256
from rfwarden.model.file import load_model, model_bytes, model_from_bytes

SHARED, CLUSTER, PERSONAL = "model.rfw", "cluster.rfw", "personal.rfw"


class Inbox:
    def __init__(self, folder: Path, sensor: str, signing_key: bytes) -> None:
        self._folder = folder
        self._sensor = sensor
        self._signing_key = signing_key
        self._path = folder / "release"

    def accept(self, sealed: bytes, fetch: Callable[[str], bytes]) -> Release | None:
        """Install a release, unless it is installed. Raises `Refusal` if it is unsigned, altered or old."""
        release = Release.unseal(sealed, self._signing_key)
        only_kinds = False
        if self._path.exists():
            present = Release.unseal(self._path.read_bytes(), self._signing_key)
            if release == present and (self._folder / SHARED).exists():
                return None
            if release != present and (
                release.sequence <= present.sequence or (release.version < present.version and not release.rollback)
            ):
                raise Refusal(Reason.OLDER_MODEL)
            only_kinds = release.version == present.version
        wanted = {SHARED: release.sha256, CLUSTER: release.clusters.get(self._sensor)}
        contents = {name: self._checked(fetch(hashed), hashed) for name, hashed in wanted.items() if hashed}
        if only_kinds and (self._folder / PERSONAL).exists():
            contents[PERSONAL] = self._personal_like(contents[SHARED])
        # Those of an earlier release must not outlive a rollback.
        for name in {CLUSTER, PERSONAL} - contents.keys():
            (self._folder / name).unlink(missing_ok=True)
        for name, content in (contents | {self._path.name: sealed}).items():
            with replacing(self._folder / name) as file:
                file.write(content)
        return release

    def _personal_like(self, shared: bytes) -> bytes:
        """Return the personal model, with the shared model's kinds."""
        source, personal = model_from_bytes(shared).manifest, load_model(self._folder / PERSONAL)
        kinds = {label: source.kind(label) for label in source.labels if label in personal.manifest.labels}
        return model_bytes(replace(personal, manifest=personal.manifest.with_kinds(kinds)))

    def _checked(self, content: bytes, hashed: str) -> bytes:
        if sha256(content) != hashed:
            raise Refusal(Reason.ALTERED)
        try:
            model_from_bytes(content)
        except InputError:
            raise Refusal(Reason.MALFORMED) from None
        return content
