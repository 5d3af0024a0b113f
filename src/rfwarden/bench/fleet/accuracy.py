"""Three networked sensors against the same three in one process, on DATA/train, DATA/test and DATA/unknown."""

import shutil
import tempfile
import time
from pathlib import Path

from rfwarden.bench.experiment import Result, Setting
from rfwarden.datasets.labelled import read_labelled
from rfwarden.fleet.loopback import SERVER, Site, peak_mb
from rfwarden.fleet.server.approvals import approve
from rfwarden.fleet.server.releases import MODEL_FILE, write_model_file
from rfwarden.learn.training import TrainOptions, train
from rfwarden.model.file import load_model
from rfwarden.recordings import Overrides
from rfwarden.workflows.evaluation import evaluate

_SENSORS = ("east", "north", "west")
_FIGURES = ("accuracy", "auroc", "known_named", "unknown_rejected")
_SMOKE = "[training]\nrounds = 1\nexamples = 96\n"
_LONGEST_S = 7200


def fleet(setting: Setting) -> Result:
    assert setting.data
    with tempfile.TemporaryDirectory(dir=setting.out) as scratch:
        folder = Path(scratch)
        _deal(setting.data / "train", folder / "shares")
        result = {"networked": _networked(setting, setting.data, folder)}
        options = TrainOptions(sites=True, config=folder / "settings.toml", home=folder / "home")
        began = time.perf_counter()
        train(folder / "shares", setting.out / "in-process.rfw", options, setting.progress)
        took = {"training_s": round(time.perf_counter() - began)}
    return result | {"in_process": took | _figures(setting.out / "in-process.rfw", setting.data)}


def _deal(train: Path, shares: Path) -> None:
    """Each label's recordings go to the sensors in turn."""
    for index, item in enumerate(sorted(read_labelled(train, Overrides()), key=lambda item: item.labels)):
        path = item.recording.path
        target = shares / _SENSORS[index % len(_SENSORS)] / path.parent.relative_to(train)
        target.mkdir(parents=True, exist_ok=True)
        for file in path.parent.iterdir():
            if file.stem == path.stem and file.is_file():  # both files of a SigMF pair
                shutil.copyfile(file, target / file.name)


def _networked(setting: Setting, data: Path, folder: Path) -> Result:
    with Site(folder) as site:
        site.init(_SMOKE if setting.scale == "smoke" else "")
        site.serve()
        for name in _SENSORS:
            site.join(name, folder / "shares" / name)
        approve(site.fleet, None)
        began, rounds = time.perf_counter(), site.fleet.settings().training.rounds
        for name in _SENSORS:
            site.run(name)

        def outcome() -> str | None:
            found = site.status()
            setting.progress("Training across the network", found.rounds_finished, rounds)
            return found.outcome

        result: Result = {"outcome": site.wait(outcome, _LONGEST_S, 1)}
        result["training_s"] = round(time.perf_counter() - began)
        result["peak_mb"] = {
            name: {part: round(peak_mb(each)) for part, each in site.processes(name).items()} for name in site.commands
        }
    if not site.status().version:
        return result
    write_model_file(site.fleet)
    return result | _figures(Path(shutil.copy(folder / SERVER / MODEL_FILE, setting.out / "networked.rfw")), data)


def _figures(model: Path, data: Path) -> Result:
    figures = evaluate(load_model(model), data / "test", data / "unknown", Overrides()).figures
    return {kind.value: {name: getattr(each, name) for name in _FIGURES} for kind, each in figures.items()}
