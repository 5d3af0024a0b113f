"""Verdicts on one drone link at a time: whether it raises one alert, how soon, how faint, and under which name.

A trial is one simulated device that comes on in white noise, heard by an ideal receiver that is tuned to a part of its
hop set. Times count from its first packet in view to the last sample that the sensor had when it raised the alert. So
they include the wait for the detector's stride, and leave out computing.
"""

import zlib
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from rfwarden import simulate as sim
from rfwarden.bench.definition import Context, Result
from rfwarden.bench.runs import cached_result, run_key, user_cache
from rfwarden.bench.sensing.alerts import sensed_blocks
from rfwarden.dsp.detect.spectrogram import stride_samples
from rfwarden.model.file import load_model, open_model, save_model
from rfwarden.model.profiles import SUB_GHZ_HZ
from rfwarden.model.recogniser import Recogniser
from rfwarden.simulate.baseband import pooled_noise
from rfwarden.simulate.choices import draw_seed, pick
from rfwarden.simulate.resample import FLAT_SHARE

_WIDE_RATE_HZ, _RTL_SDR_RATE_HZ = 20e6, 2.4e6
_CLEAR_DB = 10
_PROMPT_S, _PATIENT_S, _UNKNOWN_S = 1.0, 3.0, 6.0
_LEAD_S = 0.05  # of noise alone, and then up to a stride more
_AFTER_ALERT_S = 0.5  # in which a second alert would show
_PACKETS_TO_TUNE_BY = 400
# A link that sends less often than this is a beacon. Its time counts from its third packet in view.
_BEACON_PERIOD_S, _BEACONS = 0.5, 3
_WEAK_SNRS_DB, _WEAK_SHARE = range(-12, _CLEAR_DB + 1), 0.9
_FUTABA = ("futaba-fasst", "futaba-fasstest")
# Links that are alike are in different groups, so that each has its nearest wrong name to fall for.
LEFT_OUT_GROUPS = (
    ("frsky-accst", "futaba-fasstest", "expresslrs", "dji-lightbridge", "sik-telemetry"),
    ("futaba-fasst", "graupner-hott", "frsky-r9", "dji-ocusync", "futaba-sfhss"),
    ("spektrum-dsmx", "flysky-afhds", "tbs-crossfire", "dji-droneid", "fpv-analog"),
)


class TimedAlert(NamedTuple):
    time_s: float
    label: str | None


@dataclass(frozen=True)
class Trial:
    """A scene with one device, and the time in it from which the delay of an alert counts."""

    scene: sim.Scene
    zero_s: float

    def events(self, recogniser: Recogniser, limit_s: float) -> Iterator[tuple[float, list[str | None]]]:
        """Yield the delay at each block up to `limit_s`, and the labels of the alerts that it raised."""
        for block in sensed_blocks(replace(self.scene, duration_s=self.zero_s + limit_s), recogniser):
            yield block.end_s - self.zero_s, block.alerts

    def alerts(self, recogniser: Recogniser, limit_s: float) -> list[TimedAlert]:
        """Return the alerts. The trial ends at `limit_s` if there is none, and otherwise soon after the first."""
        found: list[TimedAlert] = []
        for delay_s, labels in self.events(recogniser, limit_s + _AFTER_ALERT_S):
            if delay_s > (found[0].time_s + _AFTER_ALERT_S if found else limit_s):
                break
            found += [TimedAlert(delay_s, label) for label in labels]
        return found


def _is_beacon(spec: sim.ModeSpec) -> bool:
    return any(low_s > _BEACON_PERIOD_S for low_s, _ in spec.periods_s)


def draw_trial(label: str, modes: Sequence[str], rate_hz: float, snr_db: float, number: int) -> Trial:
    """Draw a device in one of these modes, and a tuning that hears it. At an RTL-SDR's rate it is below 1 GHz.

    The device and the noise depend on `number`, and not on the SNR.

    >>> trial = draw_trial("frsky-r9", ["uplink"], 2.4e6, 10, number=0)
    >>> trial.scene.center_frequency_hz < 1e9, trial.zero_s < 0.5
    (True, True)
    """
    rng, kind = np.random.default_rng([9, zlib.crc32(repr((label, *modes)).encode()), number]), sim.DRONE_LINKS[label]
    while True:
        emitter = kind.build(rng, label, mode := pick(rng, modes))
        packets = [each for each in islice(emitter.packets(), _PACKETS_TO_TUNE_BY) if each.mode == mode]
        if rate_hz > _RTL_SDR_RATE_HZ or packets[0].frequency_hz < SUB_GHZ_HZ:
            break
    reach_hz = max(FLAT_SHARE * rate_hz - packets[0].bandwidth_hz, 0) / 2
    channels_hz = [each.frequency_hz for each in packets]
    # The receiver takes in one channel at least, and does not waste its band beyond the ends of the hop set.
    low_hz, high_hz = sorted((min(channels_hz) + reach_hz, max(channels_hz) - reach_hz))
    center_hz = float(np.clip(pick(rng, channels_hz) + rng.uniform(-reach_hz, reach_hz), low_hz, high_hz))
    starts_s = [each.start_s for each in packets if abs(each.frequency_hz - center_hz) <= reach_hz + 1]
    advance_s = starts_s[0] - _LEAD_S - rng.uniform(0, stride_samples(rate_hz) / rate_hz)
    zero_s = starts_s[_BEACONS - 1 if _is_beacon(kind.specs[mode]) else 0] - advance_s
    source = sim.Source(sim.Shifted(emitter, 0.0, advance_s), snr_db)
    return Trial(sim.Scene(rate_hz, center_hz, zero_s, (source,), seed=draw_seed(rng), noise=pooled_noise), zero_s)


def _names(alerts: Sequence[TimedAlert]) -> str:
    return " and ".join(alert.label or "unknown" for alert in alerts) or "no alert"


def _listed(counts: Counter[str]) -> list[str]:
    return [f"{name}: {count}" for name, count in counts.most_common()]


def each_link(context: Context) -> Result:
    """Measure how often each link and mode, at 10 dB in band, raises one alert with its own label within a second."""
    recogniser, trials = Recogniser(open_model("drones")), context.size(1, 20)
    cases = [
        (label, mode, rate_hz)
        for label, kind in sim.DRONE_LINKS.items()
        for mode, spec in kind.specs.items()
        for rate_hz in (_WIDE_RATE_HZ, _RTL_SDR_RATE_HZ)
        if rate_hz == _WIDE_RATE_HZ or min(spec.bands_hz)[0] < SUB_GHZ_HZ
    ]
    modes, by_link = {}, dict[str, list[float]]()
    for label, mode, rate_hz in cases[:: context.size(20, 1)]:
        name, rate = f"{label}, {mode}", f"{rate_hz / 1e6:g} MS/s"
        measure = partial(measure_mode, recogniser, label, mode, rate_hz, trials)
        modes[f"{name}, {rate}"] = figures = cached_result(context, name, ("each link", name, rate_hz), measure)
        by_link.setdefault(f"{label}, {rate}", []).append(figures["prompt"])
    links = {name: {"prompt": float(np.mean(shares)), "worst_mode": min(shares)} for name, shares in by_link.items()}
    prompt = float(np.mean([each["prompt"] for each in modes.values()]))
    return {"trials_each": trials, "prompt": prompt, "links": links, "modes": modes}


def measure_mode(recogniser: Recogniser, label: str, mode: str, rate_hz: float, trials: int) -> Result:
    """Return the shares of trials with one right alert within 1 s and within 3 s, and what the others gave."""
    delays_s, others = [], Counter[str]()
    for number in range(trials):
        alerts = draw_trial(label, [mode], rate_hz, _CLEAR_DB, number).alerts(recogniser, _PATIENT_S)
        if _names(alerts) == label:
            delays_s.append(alerts[0].time_s)
        else:
            others[_names(alerts)] += 1
    return {
        "prompt": sum(each <= _PROMPT_S for each in delays_s) / trials,
        "right": len(delays_s) / trials,
        "median_s": float(np.median(delays_s)) if delays_s else None,
        "others": _listed(others),
    }


def weak_links(context: Context) -> Result:
    """Find the lowest in-band SNR at which each hopper is confirmed within 3 s in 90% of trials, at 20 MS/s."""
    recogniser, trials = Recogniser(open_model("drones")), context.size(1, 20)
    hoppers = {
        label: modes
        for label, kind in sim.DRONE_LINKS.items()
        if (modes := [mode for mode, spec in kind.specs.items() if spec.plans and not _is_beacon(spec)])
    }
    snrs_db = _WEAK_SNRS_DB[:: context.size(len(_WEAK_SNRS_DB) - 1, 1)]
    links = {
        label: cached_result(
            context, label, ("weak", label), partial(lowest_snr, recogniser, label, modes, snrs_db, trials)
        )
        for label, modes in islice(hoppers.items(), context.size(1, len(hoppers)))
    }
    return {"trials_each": trials, "links": links}


def lowest_snr(recogniser: Recogniser, label: str, modes: Sequence[str], snrs_db: Sequence[int], trials: int) -> Result:
    """Bisect rising SNRs for the lowest at which 90% of trials raise an alert with the link's label. It may be None."""

    def is_enough(snr_db: int) -> bool:
        misses = 0
        for number in range(trials):
            events = draw_trial(label, modes, _WIDE_RATE_HZ, snr_db, number).events(recogniser, _PATIENT_S)
            misses += not any(label in labels for _, labels in events)
            if trials - misses < _WEAK_SHARE * trials:
                return False
        return True

    place = bisect_left(snrs_db, True, key=is_enough)
    return {"lowest_snr_db": snrs_db[place] if place < len(snrs_db) else None}


def futaba_links(context: Context) -> Result:
    """Count the names under which the two Futaba links of Noisy Drone RF alert, at 10 dB in band and 20 MS/s."""
    recogniser, trials = Recogniser(open_model("drones")), context.size(1, 50)
    links = {
        label: cached_result(
            context, label, ("futaba", label), partial(measure_mode, recogniser, label, "uplink", _WIDE_RATE_HZ, trials)
        )
        for label in _FUTABA
    }
    return {"trials_each": trials, "right": float(np.mean([each["right"] for each in links.values()])), "links": links}


def left_out(context: Context) -> Result:
    """Measure how each drone link alerts to a smaller drone model that is trained without it and four others."""
    from rfwarden.learn.pretrain.build import build  # only this measure needs torch
    from rfwarden.learn.pretrain.corpus import PRETRAIN_RECIPES, corpus

    recipe, trials, links = PRETRAIN_RECIPES["drones"], context.size(1, 10), {}
    for group in LEFT_OUT_GROUPS[: context.size(1, len(LEFT_OUT_GROUPS))]:
        path = context.out / f"without-{group[0]}-{run_key(context, group)[:16]}.rfw"
        if not path.exists():
            examples = corpus(recipe, context.size(200, 30_000), user_cache(), context.progress)
            save_model(build(recipe, examples, 1, group, "auto", context.progress), path)
        recogniser = Recogniser(load_model(path))
        for label in group[: context.size(1, len(group))]:
            measure = partial(measure_left_out, recogniser, label, trials)
            links[label] = cached_result(context, label, ("left out", group, label), measure)
    mean = {key: float(np.mean([each[key] for each in links.values()])) for key in ("alerted", "no_wrong_name")}
    return {"trials_each": trials, "links": links | {"mean": mean}}


def measure_left_out(recogniser: Recogniser, label: str, trials: int) -> Result:
    """Return how a link that the model lacks alerts within 6 s, in all its modes, at 10 to 30 dB in band and 20 MS/s.

    `alerted` is the share of trials with an alert, and `no_wrong_name` the share in which no alert has a label.
    """
    outcomes, snrs_db = [], np.linspace(_CLEAR_DB, 30, trials)
    for number, snr_db in enumerate(snrs_db.tolist()):
        trial = draw_trial(label, sim.DRONE_LINKS[label].modes, _WIDE_RATE_HZ, snr_db, number)
        outcomes.append(trial.alerts(recogniser, _UNKNOWN_S))
    wrong = Counter(_names(alerts) for alerts in outcomes if any(alert.label for alert in alerts))
    alerted = sum(map(bool, outcomes)) / trials
    return {"alerted": alerted, "no_wrong_name": 1 - wrong.total() / trials, "wrong_names": _listed(wrong)}
