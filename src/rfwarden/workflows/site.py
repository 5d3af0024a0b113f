"""A site's own enrolments and calibration, kept in its home so that they can be applied to each new model."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel, ConfigDict

from rfwarden.core.atomic import replacing
from rfwarden.core.errors import InputError
from rfwarden.dsp.front_end import Example
from rfwarden.model.calibration import Calibration, Enrolled
from rfwarden.model.file import BUNDLED, open_model
from rfwarden.model.model import Model
from rfwarden.store.home import home_folder
from rfwarden.workflows.enrolment import Enrolment, with_enrolment


class _Additions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: Literal[1] = 1
    model: str
    enrolments: tuple[Enrolled, ...] = ()
    calibration: Calibration | None = None


class Site:
    """For the model at one path, or of one bundled name, whichever model that is now."""

    def __init__(self, home: Path | None, model: str | Path) -> None:
        self._folder = home_folder(home, "site")
        self._model = str(model if model in BUNDLED else Path(model).absolute().parent.resolve() / Path(model).name)
        self.path = self._folder / f"{hashlib.sha256(self._model.encode(errors='replace')).hexdigest()[:16]}.json"

    def keep(self, enrolment: Enrolment, model: Model) -> None:
        """Store an enrolment's examples, which `model`'s front end made."""
        arrays = {"images": np.stack([each.image for each in enrolment.examples]).astype(np.float16)}
        arrays["signatures"] = np.stack([each.signature for each in enrolment.examples])
        with replacing(self._examples_path(enrolment.facts, model)) as file:
            file.write(safetensors.numpy.save(arrays, {"format_version": "1"}))

    def remember(self, model: Model) -> None:
        """Take note of what the model holds, beside what is known already."""
        known = self._read()
        enrolments = tuple(dict.fromkeys((*known.enrolments, *model.manifest.enrolments)))
        merged = _Additions(
            model=self._model, enrolments=enrolments, calibration=model.manifest.calibration or known.calibration
        )
        if merged != known:
            with replacing(self.path) as file:
                file.write(merged.model_dump_json(indent=1).encode())

    def applied(self, model: Model, notify: Callable[[str], None]) -> Model:
        """`model`, with whatever it lacks. `notify` is told of an enrolment that cannot be applied."""
        known = self._read()
        for facts in known.enrolments:
            if facts not in model.manifest.enrolments:
                if examples := self._examples(facts, model):
                    model = with_enrolment(model, Enrolment(facts, examples))
                else:
                    notify(f"{facts.label} is not in this model, and no examples that fit it are kept. Enrol it again.")
        calibration = model.manifest.calibration or known.calibration
        return replace(model, manifest=model.manifest.model_copy(update={"calibration": calibration}))

    def _read(self) -> _Additions:
        try:
            return _Additions.model_validate_json(self.path.read_text("utf-8-sig"))
        except FileNotFoundError:
            return _Additions(model=self._model)
        except (OSError, ValueError) as error:
            remedy = "Upgrade rfwarden, or delete the file to do without this site's enrolments and calibration"
            raise InputError(self.path, "is damaged, or was written by a newer rfwarden", remedy) from error

    def _examples_path(self, facts: Enrolled, model: Model) -> Path:
        front_end = hashlib.sha256(model.manifest.front_end.model_dump_json().encode()).hexdigest()[:8]
        return self._folder / f"{facts.id}.{front_end}.safetensors"

    def _examples(self, facts: Enrolled, model: Model) -> Sequence[Example]:
        try:
            arrays = safetensors.numpy.load(self._examples_path(facts, model).read_bytes())
            pairs = zip(arrays["images"], arrays["signatures"], strict=True)
            return [Example(image, signature, 0.0) for image, signature in pairs]
        except (OSError, KeyError, ValueError, safetensors.SafetensorError):
            return []


def open_site_model(name: str, home: Path | None, notify: Callable[[str], None]) -> Model:
    """The model as `watch` would use it."""
    return Site(home, name).applied(open_model(name), notify)
