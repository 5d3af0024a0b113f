import importlib
import json
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from definitions import run_definition

from rfwarden.bench.definition import Context, Definition, Plot, Table, bundled, read_definition
from rfwarden.bench.fdl.jamming import Jamming
from rfwarden.bench.fdl.paradigms import Paradigm
from rfwarden.bench.fdl.trials import Trial
from rfwarden.bench.lsnet.protocols import Protocol
from rfwarden.bench.report import filled_page, markdown, write_plots
from rfwarden.bench.runs import Run, mean_of, read_runs, run_each
from rfwarden.bench.sensing.emitters import Training
from rfwarden.core.errors import InputError
from rfwarden.core.progress import silent
from rfwarden.federated import run_config

PAGE = Path(__file__).parents[2] / "docs" / "results.md"
open_once = cache(run_config.open_model)  # or else each check of each run loads the bundled model
KINDS = {"trials": Trial, "protocols": Protocol, "jamming": Jamming, "emitters": Training, "paradigms": Paradigm}


def context_of(folder, **values):
    return Context(Definition(summary="", **values), "default", None, folder / "own", silent)


@pytest.mark.parametrize("name", bundled())
def test_a_bundled_definition_can_run_at_every_scale(name, tmp_path, monkeypatch):
    monkeypatch.setattr(run_config, "open_model", open_once)
    definition = read_definition(bundled()[name])
    assert set(definition.parts) <= bundled().keys()
    if not definition.parts:
        module, _, function = definition.measure.rpartition(".")
        assert callable(getattr(importlib.import_module(f"rfwarden.bench.{module}"), function))
        for scale in ("smoke", "default", "paper") if definition.runs else ():
            runs = read_runs(Context(definition, scale, None, tmp_path, silent), KINDS[function])
            for run in runs.values():
                run.check()
            assert runs.keys() == (definition.runs | (definition.paper_runs if scale == "paper" else {})).keys()
        for view in (*definition.plots, *definition.tables) if definition.runs else ():
            assert view.rows != "runs" or {*view.only, *getattr(view, "paper", ())} <= runs.keys()


def test_the_results_page_is_made_from_its_json_and_shows_every_experiment():
    page = PAGE.read_text("utf-8")
    assert filled_page(PAGE) == page
    recorded = {path.stem for path in PAGE.with_suffix("").glob("*.json")}
    assert set(re.findall(r"<!-- bench (\S+) -->", page)) == recorded
    measured = {name for name, path in bundled().items() if read_definition(path).measure}
    assert recorded == measured


def test_paper_scale_is_the_papers_own_settings(tmp_path):
    context = Context(read_definition(bundled()["lsnet-federated"]), "paper", None, tmp_path, silent)
    run = read_runs(context, Protocol)["paper"]
    training = run.resolved().training
    assert (run.share, run.seen, training.rounds, training.learning_rate, training.batch_size) == (1, 0, 200, 0.05, 64)


def test_an_interrupted_experiment_resumes_and_gives_the_mean_and_deviation(tmp_path):
    context, calls = context_of(tmp_path, runs={"one": {"seeds": 3}}), []

    def measure(context, run, seed):
        calls.append(seed)
        if calls == [0, 1]:
            raise KeyboardInterrupt
        return {"figure": [1.0, 2.0, 6.0][seed], "curve": [seed, 1]}

    with pytest.raises(KeyboardInterrupt):
        run_each(context, Run, measure)
    run = run_each(context, Run, measure)["runs"]["one"]
    assert calls == [0, 1, 1, 2]
    assert (run["figure"], run["curve"], run["spread"]["figure"]) == (3, [1, 1], pytest.approx(7**0.5, abs=1e-4))


def test_a_run_is_shared_only_with_the_same_settings_and_data(tmp_path):
    calls, data = [], tmp_path / "data"
    data.mkdir()

    def figure(data=None, **run):
        context = replace(context_of(tmp_path, runs={f"name {len(calls)}": run}), data=data)
        (result,) = run_each(context, Run, lambda *_: calls.append(0) or {"call": len(calls)})["runs"].values()
        return result["call"]

    assert figure() == figure(settings={"training": {"rounds": 20}}) == 1
    assert (figure(settings={"training": {"rounds": 3}}), figure(data), figure(data)) == (2, 3, 3)
    (data / "new.cu8").touch()
    assert figure(data) == 4


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('measure = "os.system"', "Set measure to one of"),
        ('measure = "fdl.trials.trials"\nrun.a = {}', "run is not a key"),
        ('measure = "fdl.trials.trials"', "has no run"),
        ('measure = "sensing.recognition.modulations"\nruns.a = {}', "takes none"),
        ('measure = "sensing.emitters.emitters"\nruns.a = {}', "--data: is needed"),
        ('parts = ["nothing"]', "has the part 'nothing'"),
        (
            'measure = "lsnet.protocols.protocols"\nruns.a = { recipe = "paper", settings.network.start = "drones" }',
            "'a'",
        ),
        ('measure = "fdl.trials.trials"\nruns.a.sensor = 3', "sensor is not a key"),
        ('measure = "fdl.trials.trials"\nruns.a = {}\nruns.b.settings.training.rounds = 0', "'b'.*training.rounds"),
        ('measure = "fdl.trials.trials"\nruns.a = { sensors = 2, settings.aggregation.rule = "krum" }', "needs 5"),
        ('measure = "fdl.trials.trials"\nruns.a = { sensors = 1, twins = true }', "needs two sensors"),
        ('measure = "lsnet.protocols.protocols"\nruns.a.unknown = ["Taranis"]', "frsky-accst"),
    ],
)
def test_a_mistake_in_a_definition_is_named_before_anything_runs(text, words, tmp_path):
    with pytest.raises(InputError, match=words):
        run_definition(tmp_path, text)
    assert not (tmp_path / "out" / "runs").exists()


@pytest.mark.parametrize(
    ("measure", "data"), [("sensing.recognition.busy_scenes", "never"), ("fdl.trials.trials", "optional")]
)
def test_the_measure_decides_whether_data_is_read(measure, data, tmp_path):
    (tmp_path / "mine.toml").write_text(f'summary = ""\nmeasure = "{measure}"\ndata = "needed"')
    assert read_definition(tmp_path / "mine.toml").data == data


@pytest.mark.parametrize("saved", ["sensing.links.stand_in", "fdl.audits.inversion", "fleet.cost.fleet_cost"])
def test_a_definition_that_release_0_2_0_showed_finds_its_measure(saved, tmp_path):
    (tmp_path / "mine.toml").write_text(f'summary = ""\nmeasure = "{saved}"')
    module, _, function = read_definition(tmp_path / "mine.toml").measure.rpartition(".")
    assert getattr(importlib.import_module(f"rfwarden.bench.{module}"), function).__name__ == saved.split(".")[-1]


def test_a_figure_that_a_seed_lacks_or_that_diverged_has_no_mean():
    assert mean_of([{"a": 1, "b": float("nan")}, {"a": None, "b": 1}]) == {"a": None, "b": None}


@pytest.mark.parametrize("paths", [{"y": "whole"}, {"y": "losses", "x": "seeds"}])
def test_a_plot_that_cannot_be_drawn_is_named(paths, tmp_path):
    result = {"runs": {"a": {"whole": {"accuracy": 1}, "losses": [2, 1], "seeds": 1}}}
    with pytest.raises(InputError, match="cannot be drawn"):
        write_plots(Definition(summary="", plots=(Plot(**paths),)), result, tmp_path / "a.png")


def test_a_table_shows_deviations_megabytes_and_the_papers_figure_and_keeps_names_as_text():
    table = Table(columns={"A": "whole/accuracy", "MB": "all_bytes"}, paper={"b": "0.9"})
    run = {
        "seeds": 3,
        "whole": {"accuracy": 0.91234},
        "all_bytes": 25_500_000,
        "spread": {"whole": {"accuracy": 0.004}},
    }
    facts = {"experiment": "x", "scale": "default", "data": "simulated", "hardware": "a processor"}
    result = json.loads(json.dumps(facts | {"runs": {"<b>|[a]": run, "b": {"skipped": "no library"}}}))
    assert markdown(Definition(summary="", tables=(table,)), result).splitlines()[2:] == [
        "| Run | A | MB | The paper |",
        "|---|---|---|---|",
        r"| &lt;b&gt;\|\[a\] | 0.912 ± 0.004 | 25.5 |  |",
        "| b | no library |  | 0.9 |",
    ]


def test_a_table_names_a_path_that_leads_nowhere():
    table = Table(columns={"A": "whole/acuracy", "B": "backdoor"})
    facts = {"experiment": "x", "scale": "default", "data": "simulated", "hardware": "a processor"}
    runs = {"a": {"whole": {"accuracy": 1}}, "b": {"backdoor": None}}
    text = markdown(Definition(summary="", tables=(table,)), facts | {"runs": runs})
    assert re.findall(r"No row has a figure at (\S+)\.", text) == ["whole/acuracy"]
