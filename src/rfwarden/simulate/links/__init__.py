"""The links that the simulator knows by name: one module for each family.

To add a link, write a function `(rng, label, mode) -> Emitter` that draws one device, and add an `EmitterKind` for it
to its module's `KINDS`. `radio_control` has the shortest examples. A new module must also be listed below.
"""

from rfwarden.simulate.emitter import EmitterKind
from rfwarden.simulate.links import bluetooth, dji, fpv, radio_control, wifi, zigbee

LINKS: dict[str, EmitterKind] = {
    kind.label: kind for module in (radio_control, dji, fpv, wifi, bluetooth, zigbee) for kind in module.KINDS
}
"""Every link, by label. Random draws depend on the order."""
