"""The broadcasts of identity that the simulator can make. No model is trained on them: a decoder names them."""

from dataclasses import fields

import numpy as np

from rfwarden.core.errors import InputError
from rfwarden.simulate import remote_id
from rfwarden.simulate.choices import draw_seed, require_choice, require_positive
from rfwarden.simulate.emitter import crystal_error
from rfwarden.simulate.flight import Broadcaster, BroadcastKind, Flight
from rfwarden.simulate.links import dji

BROADCASTS: dict[str, BroadcastKind] = {**dji.BROADCASTS, **remote_id.KINDS}
_EARLIEST_S, _LATEST_S = 2e-3, 10e-3  # of the first packet, so that a short scene holds it


def broadcast(
    name: str, flight: Flight, rng: np.random.Generator, center_frequency_hz: float, period_s: float | None = None
) -> Broadcaster:
    """Draw a drone's transmitter of one of `BROADCASTS`, on the channel that is nearest to a receiver's centre.

    >>> emitter = broadcast("beacon-dsss", Flight("1581F0123"), np.random.default_rng(0), 2440e6)
    >>> round(next(emitter.packets()).frequency_hz, -6)
    2442000000.0
    """
    require_choice("broadcast", name, BROADCASTS)
    kind = BROADCASTS[name]
    period_s = kind.period_s if period_s is None else period_s
    require_positive(period_s=period_s)
    channel_hz = min(kind.channels_hz, key=lambda each: abs(each - center_frequency_hz))
    sender, first_s = kind.send(rng, flight), rng.uniform(_EARLIEST_S, _LATEST_S)
    return Broadcaster(name, sender, (channel_hz,), first_s, period_s, crystal_error(rng), draw_seed(rng))


def parse_broadcast(text: str) -> tuple[str, Flight]:
    """Return the name and the flight in `NAME,FIELD=VALUE,...`.

    >>> name, flight = parse_broadcast("nan-ofdm, serial=1581F0123, latitude=-33.9")
    >>> name, flight.serial, flight.latitude
    ('nan-ofdm', '1581F0123', -33.9)
    """
    name, *settings = (part.strip() for part in text.split(","))
    require_choice("--broadcast", name, BROADCASTS)
    given = {}
    for setting in settings:
        key, equals, value = (part.strip() for part in setting.partition("="))
        if not equals or key in given:
            cause = f"gives {key} twice" if equals else f"has {setting!r}, which is not FIELD=VALUE"
            raise InputError("--broadcast", cause, f"Write it like {name},serial=1581F0123,latitude=47.5")
        require_choice("--broadcast", key, [field.name for field in fields(Flight)])
        given[key] = value
    serial = given.pop("serial", Flight.serial)
    return name, Flight(serial, **{key: _number(key, value) for key, value in given.items()})


def _number(key: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError("--broadcast", f"{key} is {text!r}", "Give a number, such as -33.9") from None
