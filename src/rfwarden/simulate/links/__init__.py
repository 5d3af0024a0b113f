"""The links that the simulator knows by name."""

from rfwarden.simulate.emitter import EmitterKind
from rfwarden.simulate.links import bluetooth, dji, fpv, radio_control, wifi, zigbee

LINKS: dict[str, EmitterKind] = {
    kind.label: kind for module in (radio_control, dji, fpv, wifi, bluetooth, zigbee) for kind in module.KINDS
}
