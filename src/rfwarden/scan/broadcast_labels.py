"""The label of a burst that was decoded. It is a drone's, whatever its waveform matched.

| The waveform matched | The burst shows (`identified`) | Its track gets (`as_broadcast`) |
|---|---|---|
| Nothing, or a class of the bundled drone model | The broadcast's label | The same |
| A harmless label of the user's | That label | The broadcast's label |
| Any other label of the user's, or a modulation | That label | The same |

A burst shows the broadcast's label only if the recogniser has the bundled drone model.
"""

from dataclasses import replace

from rfwarden.core.labels import Kind
from rfwarden.identity import DRONE_ID, REMOTE_ID, Identity
from rfwarden.model.profiles import Profile
from rfwarden.model.recogniser import KnownClass, Recogniser
from rfwarden.scan.detection import Detection, changed

_DESCRIPTIONS = {DRONE_ID: "DJI drone's identity beacon", REMOTE_ID: "Drone's Remote ID broadcast"}


def identified(detection: Detection, identity: Identity, recogniser: Recogniser) -> Detection:
    """Return the burst as the drone's broadcast that it has proved to be."""
    verdict, label = detection.verdict, identity.source.label
    models = (member.model for member in recogniser.members)
    bundled = (each for each in models if each.has_background_class and DRONE_ID in each.trained_labels)
    if verdict.label != label and any(verdict.label in (None, *each.trained_labels) for each in bundled):
        verdict = replace(verdict, label=label, evidence={})
    return changed(detection, verdict=verdict, kind=Kind.DRONE, identity=identity)


def as_broadcast(detection: Detection) -> Detection:
    """Return an identified burst as its track takes it: whole, and with a label that is a drone's."""
    assert detection.identity
    verdict, label = detection.verdict, detection.verdict.label
    if not label or detection.known(label).kind is Kind.HARMLESS:
        label = detection.identity.source.label
    own = (detection.classes or {}).get(label)
    known = KnownClass(Kind.DRONE, own.profile if own else Profile(description=_DESCRIPTIONS.get(label, "")))
    verdict = replace(verdict, label=label, nearest=label, evidence={})
    return changed(detection, verdict=verdict, kind=Kind.DRONE, classes={label: known}, partial=False)
