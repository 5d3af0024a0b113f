"""Settings that are each valid, but cannot work together."""

from collections.abc import Iterator

from rfwarden.core.errors import InputError
from rfwarden.core.settings import Settings

_BY_COORDINATE = ("median", "trimmed-mean")


def allowed_faulty(settings: Settings, updates: int) -> int:
    """Krum's f, and how many values the trimmed mean cuts at each end. At least one, unless the share is zero."""
    share = settings.aggregation.faulty_share
    return max(int(share * updates + 1e-9), int(share > 0))


def fewest_updates(settings: Settings, updates: int) -> int:
    """What the rule needs, for the faulty ones that it allows for among this many."""
    faulty = allowed_faulty(settings, updates)
    needs = {"krum": 2 * faulty + 3, "multi-krum": 2 * faulty + 3, "trimmed-mean": 2 * faulty + 1}
    return needs.get(settings.aggregation.rule, 1)


def check_mix(settings: Settings, sensors: int | None, validated: bool, private: bool = False) -> None:
    """Raise for the first conflict. `sensors` is None while their number is not known."""
    for key, cause, remedy in (*_conflicts(settings, sensors, validated), *_privacy_conflicts(settings, private)):
        raise InputError(key, cause, remedy)


def _privacy_conflicts(settings: Settings, private: bool) -> Iterator[tuple[str, str, str]]:
    if settings.privacy.unit_s and not private:
        yield "privacy.unit_s", "is set, but the run is not private", "Give --epsilon"
    if settings.network.trained == "head" and not private:
        cause = "is 'head', and only a private run trains that: others fit it to the class statistics"
        yield "network.trained", cause, "Use 'top' or 'all'"
    if private and settings.training.patience:
        yield "training.patience", "needs the sensors' losses, which a private run keeps back", "Leave it out"
    if private and settings.aggregation.clusters > 1:
        yield "aggregation.clusters", "cannot be told apart through the noise of a private run", "Leave it out"
    if private and settings.simulation.label_skew:
        yield "simulation.label_skew", "would make one recording's place depend on the others", "Use --sites"


def _conflicts(settings: Settings, sensors: int | None, validated: bool) -> Iterator[tuple[str, str, str]]:
    aggregation, federation, rule = settings.aggregation, settings.federation, settings.aggregation.rule
    if settings.compression.top_k < 1 and rule in _BY_COORDINATE:
        cause = f"leaves most values at zero, so the rule {rule!r} would erase the updates"
        yield "compression.top_k", cause, "Use the rule 'filtered', or 8 bits alone"
    if aggregation.weights == "performance" and rule in (*_BY_COORDINATE, "krum"):
        yield "aggregation.weights", f"has no effect under the rule {rule!r}", "Use 'filtered', 'mean' or 'multi-krum'"
    if aggregation.weights == "performance" and not validated:
        cause = "is 'performance', which is measured on the coordinator's own recordings"
        yield "aggregation.weights", cause, "Give those with --validation DIR"
    if aggregation.clusters > 1 and aggregation.cluster_after >= settings.training.rounds:
        yield "aggregation.cluster_after", "leaves the clusters no round to train in", "Set it below training.rounds"
    if aggregation.clusters > 1 and fewest_updates(settings, 1) > 1:
        cause = f"may leave a sensor on its own, and the rule {rule!r} needs several"
        yield "aggregation.clusters", cause, "Use the rule 'filtered'"
    asked = min(filter(None, (sensors, federation.sensors_per_round)), default=None)
    if federation.buffer and asked and federation.buffer > asked:
        yield "federation.buffer", f"can never fill, as {asked} sensors work at a time", f"Set it to {asked} or less"
    if sensors and settings.simulation.attack != "none" and not round(settings.simulation.faulty_share * sensors):
        yield "simulation.faulty_share", f"makes none of {sensors} sensors faulty", "Raise it, or use more sensors"
    if sensors and aggregation.clusters > sensors:
        yield "aggregation.clusters", f"is more than the {sensors} sensors", "Ask for fewer clusters"
    if sensors and aggregation.edges > sensors:
        yield "aggregation.edges", f"is more than the {sensors} sensors", "Ask for fewer edges"
    if updates := federation.buffer or asked:
        each = max(updates // (aggregation.edges or 1), 1)
        if each < (fewest := fewest_updates(settings, each)):
            place = "an edge" if aggregation.edges else "a round"
            cause = f"{rule!r} needs {fewest} updates to withstand {allowed_faulty(settings, each)} faulty, "
            yield "aggregation.rule", f"{cause}and {place} has {each}", "Use more sensors, or the rule 'filtered'"
