"""A private sensor's checks of all that a coordinator chooses: the run's network and settings, and a plan's arrays.

The noise is sized for sums to which one unit adds a bounded length. BatchNorm breaks that bound, as each example then
changes the others' gradients, and its running statistics would leave without noise. An array of another shape could
make a sum give one value for each example. A network or front end that does not fit could fail only where some label
or sample rate is held, and so tell of it. So whatever is not known to be safe is refused.
"""

import numpy as np

from rfwarden.core.arrays import Tensors
from rfwarden.core.errors import InputError
from rfwarden.core.messages import Reason, Refusal, Task
from rfwarden.core.settings import recipe_settings
from rfwarden.model.gallery import gallery_shapes
from rfwarden.model.network import weight_shapes
from rfwarden.model.working import CENTRE, HEAD_CENTRE, SCALE
from rfwarden.rounds.charter import Charter
from rfwarden.rounds.private.estimates import SENSORS, UNITS
from rfwarden.rounds.start import bundled_start, private_architecture

# The settings for whose every value the bound holds. Any other, and so any new one, must keep its default.
_FREE_SETTINGS = (
    # The bound is tested for each part that can be trained, and each bundled network.
    "network.start network.trained",
    # The noise and the charge follow from these.
    "training.rounds training.local_steps",
    # These act before each example's gradient is clipped.
    "training.alpha training.anchor_weight",
    # These act on what already has its noise.
    "privacy.step_size compression.top_k compression.bits",
    # These are for exact training and for personal models, which stay at the site.
    "network.drop_path training.examples training.local_epochs training.batch_size training.optimiser",
    "training.learning_rate training.schedule training.decay training.momentum training.weight_decay",
    "training.proximal training.balanced training.personal_epochs training.tolerance verdict.held_out",
    # These are the coordinator's own business.
    "aggregation.rule aggregation.weights aggregation.faulty_share aggregation.vet_statistics aggregation.momentum",
    "aggregation.shrinkage aggregation.cluster_after aggregation.edges verdict.wrong_rejections",
    "federation.sensors_per_round federation.choice federation.buffer federation.most_stale",
    "federation.staleness_exponent federation.most_examples federation.plan_lifetime_s",
    "fleet.absent_after_s fleet.credential_days fleet.largest_update_mb fleet.requests_per_s fleet.most_strikes",
    # These are read only by `train`, where the recordings' owner sets them.
    "privacy.unit_s simulation.attack simulation.faulty_share simulation.slow_share simulation.slowdown",
)


def inspect_charter(charter: Charter) -> None:
    """Raise `InputError` unless the run is private, with a network and settings for which the per-unit bound holds."""
    if not charter.private:
        raise _not_allowed("private", "is false, so the run asks for exact updates")
    free, defaults = " ".join(_FREE_SETTINGS).split(), recipe_settings("default", federated=True, private=True)
    for section, values in charter.settings:
        for name, value in values:
            if f"{section}.{name}" not in free and value != getattr(getattr(defaults, section), name):
                raise _not_allowed(f"{section}.{name}", f"is {value!r}")
    if charter.settings.network.is_new:
        raise _not_allowed("network.start", "is not a bundled network")
    blueprint, bundled = charter.blueprint, bundled_start(charter.settings.network)
    if blueprint.architecture.norm != "group":
        raise _not_allowed("architecture.norm", f"is {blueprint.architecture.norm!r}")
    if blueprint.architecture != private_architecture(bundled):
        raise _not_allowed("architecture", "is not that of the bundled network")
    if blueprint.front_end != bundled.manifest.front_end:
        raise _not_allowed("front_end", "is not that of the bundled network")


def _not_allowed(key: str, cause: str) -> InputError:
    remedy = "Use the private recipe, and the same release of rfwarden at the coordinator and the sensors"
    return InputError(key, f"{cause}. A private sensor cannot keep its guarantee in such a run", remedy)


def inspect(task: Task, weights: Tensors, gallery: Tensors, charter: Charter) -> None:
    """Raise `Refusal` unless they are exactly what the task of a private run calls for."""
    blueprint = charter.blueprint
    labels, sizes, side = len(blueprint.labels), blueprint.space_sizes, blueprint.architecture.side_inputs
    wanted = weight_shapes(blueprint.architecture, labels) | {CENTRE: (side,), SCALE: (side,)}
    if task is Task.TRAIN or HEAD_CENTRE in weights:
        wanted |= {HEAD_CENTRE: (sum(sizes.values()),), UNITS: (labels,), SENSORS: (1,)}
        for name, size in sizes.items():
            wanted |= {f"input.{name}.means": (labels, size), f"input.{name}.spreads": (labels,)}
    rows = {} if task is Task.TRAIN else gallery_shapes(labels, labels, sizes)
    for arrays, shapes in ((weights, wanted), (gallery, rows)):
        if {name: value.shape for name, value in arrays.items()} != shapes:
            raise Refusal(Reason.WRONG_SHAPE)
        for name, value in arrays.items():
            if value.dtype != (np.int64 if name.endswith(("row_labels", ".leading")) else np.float32):
                raise Refusal(Reason.WRONG_SHAPE)
            if not np.isfinite(value).all():
                raise Refusal(Reason.NOT_FINITE)
