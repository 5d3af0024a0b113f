"""The commands that train models and score them: `group`, `train`, `evaluate` and `rebuild`."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rfwarden.cli.options import (
    DataSet,
    Device,
    Drones,
    Epsilon,
    Harmless,
    Home,
    Json,
    ModelName,
    ModelOut,
    NewLedger,
    Report,
    Validation,
    with_recording_options,
)
from rfwarden.cli.terminal import complain, note, progress_bars, say, say_alerts, say_json, say_table
from rfwarden.core.atomic import make_folder
from rfwarden.core.errors import InputError
from rfwarden.core.text import counted
from rfwarden.federated.messages import Task
from rfwarden.federated.settings import Recipe
from rfwarden.recordings import Overrides
from rfwarden.recordings.precedence import NO_OVERRIDES

_FIGURE_TITLES = {
    "accuracy": "accuracy (nearest class)",
    "balanced_accuracy": "balanced accuracy",
    "known_named": "known named",
    "unknown_rejected": "unknown rejected",
    "auroc": "AUROC",
}

_FILES_NAMED = 10

if TYPE_CHECKING:
    from rfwarden.datasets.review import Review
    from rfwarden.learn.federation import Federated
    from rfwarden.workflows.evaluation import Evaluation
    from rfwarden.workflows.grouping import Grouping


@with_recording_options
def group(
    paths: Annotated[
        list[Path], typer.Argument(metavar="FILE|DIR...", readable=False, help="Recordings, or folders of them.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to make a folder of links for each kind.")],
    as_json: Json = False,
    report: Report = None,
    overrides: Overrides = NO_OVERRIDES,
) -> None:
    """Sort the emitters of unlabelled recordings into kinds. Rename the folders, and `train` can read them."""
    from rfwarden.workflows import grouping

    if report:
        from rfwarden.workflows.report import check_report_target
        from rfwarden.workflows.report.groups import write_group_report

        if report.parent == out:
            make_folder(out, "--out")
        check_report_target(report)
    with progress_bars() as progress:
        result = grouping.group(paths, out, overrides, progress)
    if report:
        write_group_report(result, out, report)
        note(f"Wrote {report}")
    for error in result.errors:
        complain(error)
    if result.already_placed:
        note(f"Left {counted(result.already_placed, 'recording')} where an earlier run put them in {out}.")
    if result.copied:
        note(f"Copied the samples of {counted(result.copied, 'recording')}, as links would not be read alike.")
    if as_json:
        for each in result.recordings:
            fields = {"file": str(each.path), "group": each.group, "groups": each.groups, "doubtful": each.doubtful}
            say_json(fields | {"error": each.error and str(each.error)})
    else:
        _say_grouping(result, out)
    if result.errors:
        raise typer.Exit(2)


def _say_grouping(result: "Grouping", out: Path) -> None:
    say(f"{counted(len(result.recordings), 'recording')}, {counted(len(result.groups), 'group')}", "bold")
    if result.groups:
        rows = [
            (each.name, len(each.members), len(each.doubtful) or "", *each.measurements.values(), each.remark)
            for each in result.groups
        ]
        say_table(("group", "recordings", "doubtful", *result.groups[0].measurements, ""), rows)
    if result.empty:
        say(f"No bursts in {counted(len(result.empty), 'recording')}:")
        for path in result.empty:
            say(f"  {path}")
    if result.groups:
        say(f"Name the folders in {out} for their emitters, delete those that you do not want, and `train` on it.")


@with_recording_options
def train(
    folder: DataSet,
    out: ModelOut,
    sensors: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Split the recordings among N simulated sensors.")
    ] = None,
    sites: Annotated[
        bool, typer.Option("--sites", help="Read DIR/site/label/recording: each site is a sensor.")
    ] = False,
    drone: Drones = None,
    harmless: Harmless = None,
    epsilon: Epsilon = None,
    new_ledger: NewLedger = False,
    recipe: Annotated[Recipe, typer.Option(help="Bursts, log-power windows, or the LSNet paper's.")] = "default",
    config: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="Settings that differ from the recipe's.")
    ] = None,
    seed: Annotated[
        int,
        typer.Option(
            min=0, max=2**63 - 1, metavar="N", help="The same seed gives the same model, unless it is private."
        ),
    ] = 0,
    validation: Validation = None,
    record: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write rounds.jsonl and rounds.png, the record of each round.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="OUT.html", help="Write a page on what is learned, before the first round.")
    ] = None,
    device: Device = "auto",
    home: Home = None,
    overrides: Overrides = NO_OVERRIDES,
) -> None:
    """Train a model on labelled recordings. Run it again to resume an interrupted run."""
    if sites and sensors:
        raise InputError("--sensors", "cannot be combined with --sites", "Give one of the two")
    from rfwarden.learn import training
    from rfwarden.workflows.report import check_report_target
    from rfwarden.workflows.report.groups import write_review_report

    if report and epsilon is not None:
        raise InputError("--report", "would show the recordings of a private run", "Leave it out, or use `group`")
    if report:
        check_report_target(report)
    reviews = []

    def reviewed(review: "Review") -> None:
        reviews.append(review)
        for line in _suspicions(review):  # now, while stopping costs little
            note(f"warning: {line}")
        if report:
            write_review_report(review, folder, report)
            note(f"Wrote {report}")

    options = training.TrainOptions(
        sensors=sensors or 1,
        sites=sites,
        recipe=recipe,
        config=config,
        seed=seed,
        device=device,
        home=home,
        overrides=overrides,
        validation=validation,
        record=record,
        epsilon=epsilon,
        new_ledger=new_ledger,
        drones=drone or (),
        harmless=harmless or (),
    )
    with progress_bars() as progress:
        result = training.train(folder, out, options, progress, note, reviewed)
    for review in reviews:
        _say_review(review)
    if report and not reviews:
        note(f"Did not write {report}, as a research set of windows or frames is not reviewed.")
    say_trained(result, out)


def _say_review(review: "Review") -> None:
    rows = [(each.label, each.recordings, len(each.suspects) or "", each.kept, each.reasons) for each in review.labels]
    say_table(("label", "recordings", "suspect", "bursts kept", "dropped"), rows)
    if review.unmarked:
        say(f"Left out {counted(review.unmarked, 'burst')} outside the annotations.")
    for each in review.labels:
        if each.unused:
            paths = ", ".join(str(recording.path) for recording in each.unused[:_FILES_NAMED])
            more = " and more" * (len(each.unused) > _FILES_NAMED)
            say(f"No burst of {each.label} was kept from {counted(len(each.unused), 'recording')}: {paths}{more}")
    if suspicions := _suspicions(review):
        say("These were learned as they are labelled. Correct any that are wrong, and train again:", "bold")
        for line in suspicions:
            say(f"  {line}")


def _suspicions(review: "Review") -> list[str]:
    return [
        f"{suspect.excerpt.recording.path}: is labelled {each.label}, but {suspect.reason}"
        for each in review.labels
        for suspect in each.suspects
    ]


def say_trained(result: "Federated", out: Path) -> None:
    """Print what a run refused or left out, the files that it wrote, and its privacy or threshold."""
    from rfwarden.learn.training import site_model_path
    from rfwarden.privacy.accountant import group_note

    manifest = result.model.manifest
    if result.resumed_after:
        note(f"Resumed after round {result.resumed_after}.")
    for (sensor, reason), count in Counter(refusal for record in result.records for refusal in record.refused).items():
        say(f"Refused {counted(count, 'update')} from {sensor}: {reason}.")
    trainings = (record for record in result.records if record.task is Task.TRAIN)
    for (sensor, why), count in Counter(each for record in trainings for each in record.left_out.items()).items():
        say(f"Left out {counted(count, 'update')} from {sensor}: {why}.")
    trained = max((index for index, record in enumerate(result.records) if record.task is Task.TRAIN), default=0)
    # The shared model has a trial gallery and then its own. Those of clusters follow.
    galleries = [record for record in result.records[trained:] if record.task is Task.STATISTICS][:2]
    for sensor, why in galleries[-1].left_out.items() if galleries else ():
        say(f"Left out the class statistics from {sensor}: {why}.")
    say(f"Wrote {out}, trained on {manifest.data}.")
    for sensor, model in result.site_models.items():
        say(f"Wrote {site_model_path(out, sensor)}{model.manifest.data.removeprefix(manifest.data).replace(';', ',')}.")
    say(f"Labels: {', '.join(manifest.labels)}")
    if manifest.front_end.kind == "windows":
        say("A model of whole windows is for `scan` and `evaluate`. A sensor needs one of the default recipe.")
    else:
        say_alerts(manifest)
    if manifest.epsilon is not None:
        say(f"Private at epsilon {manifest.epsilon:g}, delta 1e-5. That much of each recording's budget is now spent.")
        if result.unit_s:
            say(f"privacy.unit_s cut the recordings into units. {group_note(manifest.epsilon, result.unit_s)}.")
    elif manifest.wrong_rejections is None:
        say("The threshold for unknown emitters is a default, as measuring it takes two recordings of a label.")
    else:
        say(f"Of the held-out examples of these labels, {manifest.wrong_rejections:.1%} are wrongly called unknown.")


@with_recording_options
def evaluate(
    folder: DataSet,
    model: ModelName,
    unknown: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Recordings that the model should reject.")
    ] = None,
    as_json: Json = False,
    report: Report = None,
    on_training_data: Annotated[
        bool, typer.Option("--on-training-data", help="Allow recordings that the model was trained on.")
    ] = False,
    home: Home = None,
    overrides: Overrides = NO_OVERRIDES,
) -> None:
    """Measure a model's accuracy on labelled recordings, and how well it rejects unknown emitters.

    The column `both` is the model as it is used. The others show its parts; `signature` is the measured features.
    """
    from rfwarden.model.file import BUNDLED
    from rfwarden.workflows import evaluation
    from rfwarden.workflows.site import open_site_model

    if report:
        from rfwarden.workflows.report import check_report_target, write_evaluation_report

        check_report_target(report)
    loaded = open_site_model(model, home, note)
    with progress_bars() as progress:
        result = evaluation.evaluate(loaded, folder, unknown, overrides, progress, home, on_training_data)
    if not (result.checked or on_training_data or model in BUNDLED):
        note("These recordings may include training data: only the --home that trained the model can tell.")
    if report:
        write_evaluation_report(result, loaded.manifest, report, str(folder))
        note(f"Wrote {report}")
    if as_json:
        counts = {
            name: getattr(result, name) for name in ("known", "unknown", "unknown_labels", "openness", "snr_is_stated")
        }
        say_json(counts | {str(evidence): asdict(figures) for evidence, figures in result.figures.items()})
    else:
        _say_evaluation(result)


def _say_evaluation(result: "Evaluation") -> None:
    figures = result.figures
    say(
        f"{result.known} known and {result.unknown} unknown recordings or annotations; openness {result.openness:.3f}",
        "bold",
    )
    if result.unknown_labels:
        say(f"Scored as unknown: {', '.join(result.unknown_labels)}")
    say()
    values = {title: [getattr(each, name) for each in figures.values()] for name, title in _FIGURE_TITLES.items()}
    say_table(("", *figures), [(title, *(f"{v:.3f}" for v in row)) for title, row in values.items() if None not in row])
    if result.snr_is_stated:
        say()
        say("Balanced accuracy by the set's own SNR", "bold")
        by_snr = zip(*(each.accuracy_by_snr for each in figures.values()), strict=True)
        lines = [(b[0].low_db, b[0].count, *(f"{each.balanced_accuracy:.3f}" for each in b)) for b in by_snr]
        say_table(("dB", "windows", *figures), lines)
    confusion = next(iter(figures.values())).confusion
    labels = sorted({*confusion, *(label for row in confusion.values() for label in row)})
    say()
    say("Confusion matrix: rows are true labels, and columns the nearest classes", "bold")
    rows = [
        (f"{labels.index(truth) + 1} {truth}", *(row.get(label, ".") for label in labels))
        for truth, row in confusion.items()
    ]
    rows += [(f"{labels.index(label) + 1} {label}",) for label in labels if label not in confusion]
    say_table(("", *(str(i + 1) for i in range(len(labels)))), rows)


def rebuild(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="NAME...", help="drones, modulations or quick-look. The default is all."),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for NAME.rfw.")] = Path(),
    device: Device = "auto",
    home: Home = None,
) -> None:
    """Train the bundled models again, from the simulator alone."""
    from rfwarden.learn.pretrain import build
    from rfwarden.learn.pretrain.corpus import PRETRAIN_RECIPES
    from rfwarden.learn.pretrain.quick_look import rebuild_quick_look

    known = [*PRETRAIN_RECIPES, "quick-look"]
    for name in set(names or ()).difference(known):
        raise InputError(name, "is not a bundled model", f"Use {' or '.join(known)}")
    for name in names or known:
        with progress_bars() as progress:
            if name in PRETRAIN_RECIPES:
                path = build.rebuild(name, out, home, device, progress)
            else:
                path = rebuild_quick_look(out, progress)
        say(f"Wrote {path}")
