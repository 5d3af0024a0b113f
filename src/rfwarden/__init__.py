"""Passive RF sensing: find transmissions, name known emitters and reject unknown ones.

Each name here loads its module on first use, so that the import is quick.

>>> import rfwarden
>>> rfwarden.open_model("modulations")
<Model of 5 labels: bpsk, fsk, ofdm, qam, qpsk>
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

# ONNX Runtime and Flower report usage unless told not to before they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
os.environ["FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION"] = "1"

_MODULES = {
    "InputError": "core.errors",
    "Overrides": "recordings",
    "TrainOptions": "learn.training",
    "Watch": "live.watching",
    "WatchOptions": "live.watching",
    "calibrate": "workflows.calibration",
    "detect": "workflows.detection",
    "enroll": "workflows.enrolment",
    "evaluate": "workflows.evaluation",
    "group": "workflows.grouping",
    "open_model": "model.file",
    "open_recording": "recordings",
    "open_source": "live.sources",
    "save_model": "model.file",
    "train": "learn.training",
}

if TYPE_CHECKING:
    from rfwarden.core.errors import InputError as InputError
    from rfwarden.learn.training import TrainOptions as TrainOptions
    from rfwarden.learn.training import train as train
    from rfwarden.live.sources import open_source as open_source
    from rfwarden.live.watching import Watch as Watch
    from rfwarden.live.watching import WatchOptions as WatchOptions
    from rfwarden.model.file import open_model as open_model
    from rfwarden.model.file import save_model as save_model
    from rfwarden.recordings import Overrides as Overrides
    from rfwarden.recordings import open_recording as open_recording
    from rfwarden.workflows.calibration import calibrate as calibrate
    from rfwarden.workflows.detection import detect as detect
    from rfwarden.workflows.enrolment import enroll as enroll
    from rfwarden.workflows.evaluation import evaluate as evaluate
    from rfwarden.workflows.grouping import group as group

    __version__: str
else:
    __all__ = [*_MODULES, "simulate"]

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("importlib.metadata").version("rfwarden")
        if name == "simulate":
            return import_module("rfwarden.simulate")
        if name not in _MODULES:
            raise AttributeError(f"module 'rfwarden' has no attribute {name!r}")
        return getattr(import_module(f"rfwarden.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
