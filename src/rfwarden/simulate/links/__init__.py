"""The links that the simulator knows by name: one module for each family.

To add a link, write a function `(rng, label, mode) -> Emitter` that draws one device, declare each mode's
`ModeSpec`, and add an `EmitterKind` for them to its module's `KINDS`. `radio_control` has the shortest examples. A new
module must also be listed below.
"""

from rfwarden.simulate.emitter import EmitterKind
from rfwarden.simulate.links import bluetooth, dji, fpv, long_range, lora, lte, radio_control, wifi, zigbee

_MODULES = (radio_control, long_range, dji, fpv, wifi, bluetooth, zigbee, lora, lte)
LINKS: dict[str, EmitterKind] = {kind.label: kind for module in _MODULES for kind in module.KINDS}
"""Every link, by label. Random draws depend on the order."""
DRONE_LINKS = {label: kind for label, kind in LINKS.items() if kind.is_drone}
