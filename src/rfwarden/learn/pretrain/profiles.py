"""The profiles of the bundled model's labels.

Bands, periods and grids are the published ones that the simulator declares. Sizes and gaps are measured on the
schedules of simulated devices, for which no samples are needed.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import groupby, islice, pairwise

import numpy as np

from rfwarden import simulate as sim
from rfwarden.model.profiles import SUB_GHZ_HZ, Confusers, Mode, Profile
from rfwarden.simulate.specs import ChannelPlan, ModeSpec

_DEVICES, _PACKETS = 24, 60  # of each mode
_USUAL = 0.95  # the quantile of gaps and dwells
_WIDEST_GUESS = 1.5  # high over low; a wider range of unverified periods is no period
_WIDEST_STOCK_HZ = 3e6  # a wider waveform needs a radio of its own
# The users of a SiK radio set its band edges and its number of channels, and so its grid.
_FURTHER_SPACINGS_HZ = {"sik-telemetry": ((80e3, 300e3),)}


def link_profiles(labels: Iterable[str]) -> dict[str, Profile]:
    """Return the profile of each of these labels that the simulator knows as a link.

    >>> [mode.periods_s for mode in link_profiles(["futaba-fasst", "qpsk"])["futaba-fasst"].modes]
    [((0.008, 0.008),)]
    """
    return {label: _profile(label) for label in labels if label in sim.LINKS}


@cache
def _profile(label: str) -> Profile:
    kind = sim.LINKS[label]
    return Profile(
        description=kind.description, modes=tuple(mode for name in kind.modes for mode in _modes(kind, name))
    )


def _modes(kind: sim.EmitterKind, name: str) -> Iterator[Mode]:
    """Yield the mode once for each of its channel plans, as a device uses one."""
    spec, rng = kind.specs[name], np.random.default_rng(0)
    devices = [list(islice(kind.draw(rng, name).packets(), _PACKETS)) for _ in range(_DEVICES)]
    widths_hz, lengths_s = np.array([(each.bandwidth_hz, each.duration_s) for own in devices for each in own]).T
    common = Mode(name=name, packets=1 + len(spec.offsets_s))
    if kind.is_drone and math.isfinite(lengths_s.max()):
        gaps_s = [later.start_s - earlier.start_s for own in devices for earlier, later in pairwise(own)]
        is_stated = spec.periods_verified or (
            spec.plans and all(high / low < _WIDEST_GUESS for low, high in spec.periods_s)
        )
        common = _changed(
            common,
            bandwidth_hz=(_rounded(widths_hz.min()), _rounded(widths_hz.max())),
            duration_s=(_rounded(lengths_s.min()), _rounded(lengths_s.max())),
            periods_s=spec.periods_s if is_stated else (),
            interval_s=_rounded(np.quantile(gaps_s, _USUAL)),
        )
    for plan in spec.plans or (None,):
        bands_hz = _bands_hz(spec, plan)
        confusers: Confusers = "few" if widths_hz.max() < _WIDEST_STOCK_HZ else "none"
        mode = _changed(common, bands_hz=bands_hz, confusers="many" if max(bands_hz)[1] < SUB_GHZ_HZ else confusers)
        if plan:
            mode = _changed(
                mode,
                channels=plan.hops,
                hop_span_hz=plan.channels * plan.spacing_hz[1],
                dwell_s=_rounded(_dwell_s(spec, devices)),
                spacings_hz=(plan.spacing_hz, *_FURTHER_SPACINGS_HZ.get(kind.label, ())) if plan.verified else (),
            )
        yield mode


def _bands_hz(spec: ModeSpec, plan: ChannelPlan | None) -> tuple[tuple[float, float], ...]:
    """Return the mode's bands in which the plan is the nearest of its plans to begin."""

    def distance_hz(each: ChannelPlan, band: tuple[float, float]) -> float:
        return max(band[0] - each.first_hz[0], each.first_hz[0] - band[1], 0)

    if not plan:
        return spec.bands_hz
    return tuple(
        band for band in spec.bands_hz if distance_hz(plan, band) <= min(distance_hz(each, band) for each in spec.plans)
    )


def _dwell_s(spec: ModeSpec, devices: list[list[sim.Packet]]) -> float:
    if spec.periods_s:
        return max(high for _, high in spec.periods_s) * spec.packets_per_hop[1] / (1 + len(spec.offsets_s))
    hops_s = [[next(stay).start_s for _, stay in groupby(own, lambda each: each.frequency_hz)] for own in devices]
    return float(np.quantile(np.concatenate([np.diff(each) for each in hops_s]), _USUAL))


def _changed(mode: Mode, **changes: object) -> Mode:
    return Mode.model_validate(dict(mode) | changes)


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")
