"""Training a model from a folder of recordings."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from rfwarden.core.atomic import make_folder
from rfwarden.core.errors import InputError
from rfwarden.core.labels import Kind, stated_kinds
from rfwarden.core.paths import StrPath, optional_path
from rfwarden.core.progress import Progress, silent
from rfwarden.datasets.cache import Cache, validation_examples
from rfwarden.datasets.labelled import read_labelled
from rfwarden.datasets.review import Review, review
from rfwarden.datasets.splits import (
    PROVENANCE_FOLDER,
    Sensors,
    identified,
    read_sites,
    record_provenance,
    refuse_two_labels,
)
from rfwarden.federated.attacks import Attacks
from rfwarden.federated.run_config import Start, choose_start, window_front_end
from rfwarden.federated.settings import Recipe, Settings, recipe_settings
from rfwarden.federated.settings_validation import read_settings, validate_settings
from rfwarden.federated.state import Checkpoint
from rfwarden.learn.partitions import plain_partitions, private_partitions
from rfwarden.model.file import inherited_kinds, replace_model
from rfwarden.model.profiles import Profile
from rfwarden.privacy.accountant import budget
from rfwarden.privacy.ledger import Ledger
from rfwarden.recordings import Overrides
from rfwarden.scan.pipeline import Stream
from rfwarden.storage import home_folder
from rfwarden.workflows.enrolment import judged_kinds
from rfwarden.workflows.profiles import with_learned_profiles
from rfwarden.workflows.report.rounds import write_round_report
from rfwarden.workflows.site import Site

if TYPE_CHECKING:
    from rfwarden.learn.federation import Federated

_FEWEST_WINDOWS = 200  # of a label, on average; a judgement


@dataclass(frozen=True)
class TrainOptions:
    """The options of `rfwarden train`."""

    sensors: int = 1
    """How many sensors the recordings are partitioned among."""
    sites: bool = False
    """Whether each subfolder is a sensor instead."""
    recipe: Recipe = "default"
    config: Path | None = None
    seed: int = 0
    device: str = "auto"
    home: Path | None = None
    overrides: Overrides = Overrides()  # noqa: RUF009 (frozen)
    attacks: Attacks | None = None
    validation: Path | None = None
    """The coordinator's own labelled recordings."""
    record: Path | None = None
    """A folder for the record of the rounds."""
    epsilon: float | None = None
    """The privacy budget of each recording, for its whole life. None trains without privacy."""
    new_ledger: bool = False
    """Whether to start a privacy ledger if `home` has none. Only right if no private run has used the recordings."""
    drones: Sequence[str] = ()
    """The labels that are drone links, beside those that the bundled model recognises."""
    harmless: Sequence[str] = ()
    """The labels that raise no alert. All others do."""

    def __post_init__(self) -> None:
        for name in ("config", "home", "validation", "record"):  # Python callers give strings too
            object.__setattr__(self, name, optional_path(getattr(self, name)))


def train(
    folder: StrPath,
    out: StrPath,
    options: TrainOptions = TrainOptions(),
    progress: Progress = silent,
    notify: Callable[[str], None] = lambda _: None,
    on_review: Callable[[Review], None] | None = None,
) -> "Federated":
    """Train on the recordings in `folder`, and write the model to `out`. The same call resumes an interrupted run.

    `notify` gets a sentence for each side effect that the user should know of. Before the first round,
    `on_review` gets the bursts kept and dropped and the suspect recordings, except for a private run or a research set.

    >>> import numpy as np, tempfile
    >>> from rfwarden import simulate as sim
    >>> from rfwarden.recordings import write_sigmf
    >>> rng = np.random.default_rng(0)
    >>> with tempfile.TemporaryDirectory() as scratch:
    ...     data, config = Path(scratch, "data"), Path(scratch, "quick.toml")
    ...     _ = config.write_text("training = {rounds = 1, examples = 16}")
    ...     for label in ("bluetooth", "zigbee"):
    ...         (data / label).mkdir(parents=True)
    ...         samples, _ = sim.single_burst(sim.LINKS[label].draw(rng), rng, 8e6, snr_db=25)
    ...         _ = write_sigmf(data / label / "take", samples, 8e6)
    ...     result = train(data, Path(scratch, "site.rfw"), TrainOptions(config=config, home=Path(scratch)))
    >>> result.model.manifest.labels
    ('bluetooth', 'zigbee')
    """
    # Here, so that `help(rfwarden)` and `from rfwarden import *` work without torch.
    from rfwarden.learn.federation import Federation
    from rfwarden.learn.trainer import choose_device

    folder, out = Path(folder), Path(out)
    Site(str(out), options.home, notify).prepare_replacement()
    choose_device(options.device)
    sites, settings = _read_inputs(folder, options)
    start, stated = _starting_point(sites, options, settings), stated_kinds(options.drones, options.harmless)
    marked = start.spec.with_kinds(stated)  # kept out of `start` for now, so that kinds change no cache key
    private = options.epsilon is not None
    inherited_kinds(out, marked, private)  # to refuse before the work starts
    if options.record:
        make_folder(options.record, "--record")
    store = Cache(home_folder(options.home, "cache"))
    home_folder(options.home, PROVENANCE_FOLDER)  # so that it cannot fail after the training
    sites = {name: identified(held, progress) for name, held in sites.items()}
    items = [item for held in sites.values() for item in held]
    refuse_two_labels(items)
    validation = None
    if options.validation:
        validation = validation_examples(options.validation, options.overrides, start.spec, store, progress, items)
    count = None if options.sites else options.sensors
    if options.epsilon is None:
        partitions = plain_partitions(folder, sites, count, start.spec, settings, options.seed, store, progress)
    else:
        ledger = Ledger(home_folder(options.home, "ledger"), options.new_ledger)
        partitions = private_partitions(
            folder, sites, count, start.spec, settings, options.epsilon, ledger, store, progress
        )
    windows = sum(len(own.labels) for own in partitions.examples.values()) // len(start.spec.labels)
    if options.recipe != "default" and windows < _FEWEST_WINDOWS:
        notify(f"warning: {windows} windows of each label are too few to learn from scratch. Use the default recipe.")
    if on_review and partitions.selection:
        on_review(review(partitions.selection))
    if settings.training.personal_epochs or settings.aggregation.clusters > 1:
        for name in partitions.examples:
            Site(str(site_model_path(out, name)), options.home, notify).prepare_replacement()
            inherited_kinds(site_model_path(out, name), marked, private=False)  # personal models have no DP

    if options.epsilon is None:  # in a private run, the judgement would carry the data into the model without noise
        marked = marked.with_kinds(judged_kinds(items, marked.labels_of(Kind.UNSTATED), progress))
        extras = hashlib.sha256(json.dumps([options.seed, validation and validation[0]]).encode()).hexdigest()[:16]
        checkpoint = Checkpoint(home_folder(options.home, "checkpoints"), partitions.run + extras)
    else:  # its rounds have spent budget, so it is kept with the ledger, and another seed does not restart it
        checkpoint = Checkpoint(home_folder(options.home, "ledger"), partitions.run)
    federation = Federation(
        partitions.run,
        partitions.examples,
        replace(start, spec=marked),
        settings,
        options.seed,
        options.device,
        checkpoint,
        validation and validation[1],
        options.attacks,
        partitions.allowances,
    )
    result = federation.run(f"{partitions.description}, recipe {options.recipe}", progress, partitions.recordings)
    for model in (result.model, *result.site_models.values()):
        record_provenance(model, items, options.home)
    # Bands and periods are exact facts about the recordings, so a private model gets none.
    model = replace_model(result.model if private else with_learned_profiles(result.model, items), out, private)
    profiles = {label: Profile(modes=each.modes) for label, each in model.manifest.profiles.items()}
    site_models = {
        name: replace_model(own.with_profiles(profiles), site_model_path(out, name))
        for name, own in result.site_models.items()
    }
    if options.epsilon is not None:
        ledger.end(partitions.run)
    checkpoint.clear()
    if options.record:
        write_round_report(result.records, options.record)
    return replace(result, model=model, site_models=site_models)


def site_model_path(out: Path, sensor: str) -> Path:
    """Return where a sensor's personal or cluster model is written.

    >>> site_model_path(Path("site.rfw"), "north").name
    'site.north.rfw'
    """
    return out.with_name(f"{out.stem}.{sensor}{out.suffix}")


def _read_inputs(folder: Path, options: TrainOptions) -> tuple[Sensors, Settings]:
    private = options.epsilon is not None
    if options.epsilon is not None:
        budget(options.epsilon)
    elif options.new_ledger:
        raise InputError("--new-ledger", "is given, but the run is not private", "Give --epsilon")
    if options.sites:
        sites = read_sites(folder, options.overrides)
    else:
        sites = {"all": read_labelled(folder, options.overrides)}
    count = len(sites) if options.sites else options.sensors
    settings = recipe_settings(options.recipe, count > 1, private)
    if options.config:
        settings = read_settings(options.config, settings)
    validate_settings(settings, count, options.validation is not None, private)
    if options.sites and settings.simulation.label_skew:
        raise InputError(
            "simulation.label_skew", "cannot go with --sites, where each site has its own recordings", "Use --sensors"
        )
    return sites, settings


def _starting_point(sites: Sensors, options: TrainOptions, settings: Settings) -> Start:
    items = [item for held in sites.values() for item in held]
    labels = sorted({label for item in items for label in item.labels})
    windows = window_front_end(options.recipe, Stream.of(items[0].recording).sample_rate_hz)
    return choose_start(settings.network, labels, windows, options.epsilon is not None)
