"""`rfwarden evaluate`"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rfwarden.cli.options import Center, Channel, Format, Home, Json, ModelName, Rate, SwapIq
from rfwarden.cli.terminal import note, progress_bars, say, say_json, say_table
from rfwarden.recordings import Overrides

if TYPE_CHECKING:
    from rfwarden.workflows.evaluation import Evaluation

_ROWS = {
    "accuracy": "accuracy (nearest class)",
    "balanced_accuracy": "balanced accuracy",
    "known_named": "known named",
    "unknown_rejected": "unknown rejected",
    "auroc": "AUROC",
}


def evaluate(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="DIR/label/recording, annotated SigMF, or a Noisy Drone RF set.")
    ],
    model: ModelName,
    unknown: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Recordings that the model should reject.")
    ] = None,
    as_json: Json = False,
    report: Annotated[Path | None, typer.Option(metavar="OUT.html", help="Also write an HTML report.")] = None,
    on_training_data: Annotated[
        bool, typer.Option("--on-training-data", help="Allow recordings that the model was trained on.")
    ] = False,
    home: Home = None,
    sample_format: Format = None,
    rate: Rate = None,
    center: Center = None,
    channel: Channel = None,
    swap_iq: SwapIq = False,
) -> None:
    """Score a model on labelled recordings: the network alone, the signature alone, and both."""
    from rfwarden.model.file import BUNDLED
    from rfwarden.workflows import evaluation
    from rfwarden.workflows.site import open_site_model

    if report:
        from rfwarden.workflows.report import check_report_target, write_evaluation_report

        check_report_target(report)
    loaded = open_site_model(model, home, note)
    with progress_bars() as progress:
        result = evaluation.evaluate(
            loaded,
            folder,
            unknown,
            Overrides(sample_format, rate, center, channel, swap_iq),
            progress,
            home,
            on_training_data,
        )
    if not (result.checked or on_training_data or model in BUNDLED):
        note("Not checked against the model's training data: only the --home that trained it knows those.")
    if report:
        write_evaluation_report(result, loaded.manifest, report, str(folder))
        note(f"Wrote {report}")
    if as_json:
        counts = {
            name: getattr(result, name) for name in ("known", "unknown", "unknown_labels", "openness", "snr_is_stated")
        }
        say_json(counts | {evidence.value: asdict(figures) for evidence, figures in result.figures.items()})
    else:
        _say(result)


def _say(result: "Evaluation") -> None:
    figures = result.figures
    say(f"{result.known} known and {result.unknown} unknown recordings; openness {result.openness:.3f}", "bold")
    if result.unknown_labels:
        say(f"Scored as unknown: {', '.join(result.unknown_labels)}")
    say()
    values = {title: [getattr(each, name) for each in figures.values()] for name, title in _ROWS.items()}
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
    say("Confusion: the true label down, the nearest class across", "bold")
    rows = [
        (f"{labels.index(truth) + 1} {truth}", *(row.get(label, ".") for label in labels))
        for truth, row in confusion.items()
    ]
    rows += [(f"{labels.index(label) + 1} {label}",) for label in labels if label not in confusion]
    say_table(("", *(str(i + 1) for i in range(len(labels)))), rows)
