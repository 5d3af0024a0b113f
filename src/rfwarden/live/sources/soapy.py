"""A radio behind SoapySDR: choosing and configuring the device, and receiving from it."""

import time
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from threading import Event
from weakref import WeakValueDictionary

import numpy as np

from rfwarden.core.errors import InputError
from rfwarden.core.text import format_hertz
from rfwarden.live.sources import soapy_api
from rfwarden.live.sources.gain import Gain
from rfwarden.live.sources.radio import Radio, Receiver, SampleClock, Tuned, TuningError, describe_ranges
from rfwarden.live.sources.soapy_api import Device
from rfwarden.live.sources.soapy_drivers import (
    Driver,
    Found,
    driver_of,
    find_devices,
    hackrf_gain,
    local_devices,
    may_search_the_network,
)
from rfwarden.live.sources.source import POLL_S, SILENCE_S, Missing
from rfwarden.recordings import Overrides
from rfwarden.recordings.sample_types import SIGMF_TYPES

_FORMATS = {"CS8": "ci8", "CU8": "cu8", "CS16": "ci16", "CF32": "cf32"}
_SAME_HZ = 1e3  # a synthesiser's step, which the centre frequency does not show
_NEAR_SHARE = 0.05  # of the rate; a radio that lands further from a frequency has not reached it
_BACKOFF_STEP_DB, _BACKOFF_STEPS = 8.0, 5
_USUAL_GAIN_SHARE = 0.6
_HACKRF_MAX_DB = 102.0  # without the RF amplifier
_CLOCK_MEMORY_S = 1.0  # longer than any driver's queue
_CATCH_UP_S = 0.02  # in which a driver's full queue is read
_USUAL_TRANSFER_S = 0.01
_ANY_FREQUENCY = ((0.0, 1e12),)

_in_use: "WeakValueDictionary[str, Soapy]" = WeakValueDictionary()  # SoapySDR would give one device to two sources


@dataclass(frozen=True)
class _Setup:
    """All that is needed to open the same radio in the same way again."""

    found: Found
    channel: int
    antenna: str | None
    rate_hz: float
    gains: Mapping[float, Gain]
    """By back-off in dB."""
    stream_format: str
    scale: float
    """The factor that brings the stream's full scale to that of its sample type."""

    @property
    def driver(self) -> Driver:
        return driver_of(self.found.driver)

    def configure(self, device: Device) -> tuple[float, float]:
        """Apply the settings, and return the true sample rate and the usable share of it."""
        if self.antenna:
            device.call("setAntenna", self.antenna)
        self._set(device, "setSampleRate", self.rate_hz)
        if not (rate_hz := float(device.call("getSampleRate"))) > 0:
            raise OSError("the driver states no sample rate")
        share = self.driver.usable_share
        if widths_hz := device.ranges("getBandwidthRange"):
            device.call("setBandwidth", _nearest(self.driver.filter_share * rate_hz, widths_hz))
            share = min(share, device.call("getBandwidth") / rate_hz or share)
        if device.call("hasDCOffsetMode"):
            device.call("setDCOffsetMode", True)
        if device.call("hasGainMode"):  # a device's own control would move the noise floor with each burst
            device.call("setGainMode", False)
        return rate_hz, share

    def set_gain(self, device: Device, backoff_db: float) -> float:
        """Set the gain, and return the overall gain that is read back."""
        if isinstance(gain := self.gains[backoff_db], dict):
            for name, gain_db in gain.items():
                self._set(device, "setGainElement", name, gain_db)
        else:
            self._set(device, "setGain", gain)
        return float(device.call("getGain"))

    def set_frequency(self, device: Device, wanted_hz: float) -> float:
        """Tune, and return the frequency that is read back."""
        try:
            self._set(device, "setFrequency", wanted_hz, None)
            true_hz = float(device.call("getFrequency"))
        except OSError as error:
            raise TuningError(str(error)) from error
        if not abs(true_hz - wanted_hz) <= _NEAR_SHARE * self.rate_hz:
            raise TuningError(f"the radio went to {format_hertz(true_hz)} instead")
        return wanted_hz if abs(true_hz - wanted_hz) <= _SAME_HZ else true_hz

    def _set(self, device: Device, name: str, *arguments: object) -> None:
        device.call(name, *arguments)
        if self.driver.logs_failures and device.logged_error:
            raise OSError(device.logged_error)


@dataclass(kw_only=True)
class Soapy(Radio):
    setup: _Setup
    device: Device | None = field(default=None, repr=False)
    """The device as it was first opened, until a receiver takes it over."""
    silence_s: float = SILENCE_S
    _tuning_s: float = 0.0
    _tunings: int = 0

    def check_tunings(self, centres_hz: Iterable[float]) -> list[float]:
        """Try each centre. The time that the driver takes for it joins `settling_s`."""
        centres_hz, began = list(centres_hz), time.monotonic()
        refused = [each for each in centres_hz if self.refusal(each)]
        self._tuning_s, self._tunings = self._tuning_s + time.monotonic() - began, self._tunings + len(centres_hz)
        usual_s = round(self._tuning_s / max(self._tunings, 1), 3)
        self.settling_s = self.setup.driver.settling_s + _USUAL_TRANSFER_S + usual_s
        return refused

    def refusal(self, centre_hz: float) -> str | None:
        """Try a frequency, and return why the radio does not go there, or None if it does."""
        if not self.reaches(centre_hz):  # some drivers would wrap it to 32 bits
            return f"it covers {describe_ranges(self.ranges_hz)}"
        try:
            if self.device:
                self.setup.set_frequency(self.device, centre_hz)
        except TuningError as error:
            return str(error)
        return None

    def connect(self, stop: Event) -> Receiver:
        device, self.device = self.device or self._reopen(), None
        try:
            return _SoapyReceiver(self, device)
        except OSError:
            device.close()
            raise

    def close(self) -> None:
        if self.device:
            self.device.close()
        self.device = None
        if _in_use.get(self.setup.found.source) is self:
            del _in_use[self.setup.found.source]

    def _reopen(self) -> Device:
        found = self.setup.found
        if not soapy_api.find(found.driver, found.arguments):  # some drivers would open any other of their devices
            raise OSError("the radio is not plugged in")
        device = Device(found.driver, found.arguments, self.setup.channel)
        try:
            if (rate_hz := self.setup.configure(device)[0]) != self.sample_rate_hz:
                raise OSError(f"the radio came back at {format_hertz(rate_hz)}, another sample rate")
        except OSError:
            device.close()
            raise
        return device


class _SoapyReceiver(Receiver):
    def __init__(self, radio: Soapy, device: Device) -> None:
        self._radio, self._setup, self._device = radio, radio.setup, device
        self._backoff_db, self._gain_db = 0.0, self._setup.set_gain(device, 0.0)
        if radio.center_frequency_hz:  # some drivers calibrate for their frequency as the stream starts
            with suppress(TuningError):
                self._setup.set_frequency(device, radio.center_frequency_hz)
        transfer = device.start(self._setup.stream_format, self._setup.driver.stream)
        self._clock = SampleClock(radio.sample_rate_hz, _CLOCK_MEMORY_S)
        # Samples are read in other sizes than they are sent, so the clock may date them up to a transfer late.
        self._settling_s = self._setup.driver.settling_s + transfer / radio.sample_rate_hz
        self._silent_s = 0.0

    def tune(self, center_frequency_hz: float, backoff_db: float) -> Tuned:
        true_hz = self._setup.set_frequency(self._device, center_frequency_hz)
        if backoff_db != self._backoff_db:
            self._backoff_db, self._gain_db = backoff_db, self._setup.set_gain(self._device, backoff_db)
        return Tuned(true_hz, self._clock.unsettle(self._settling_s), self._gain_db)

    def still_stale(self) -> int:
        return self._clock.stale()

    def receive(self, space: memoryview) -> int | Missing:
        if (count := self._read(space)) is None:
            return self._measure_gap()
        self._clock.arrived(count)
        stored, size = self._radio.sample_type, count * self._radio.sample_type.sample_bytes
        if (scale := self._setup.scale) != 1:
            values = stored.values(np.frombuffer(space[:size], np.uint8))
            if stored.kind == "i":
                limits = np.iinfo(values.dtype)
                np.clip(values, limits.min // scale, limits.max // scale, out=values)
            values *= scale
        return size

    def close(self) -> None:
        self._device.close()

    def _read(self, space: memoryview) -> int | None:
        """Return the number of samples read, or None if the driver has lost some."""
        began = time.monotonic()
        count = self._device.read(space, len(space) // self._radio.sample_type.sample_bytes, POLL_S)
        # An unplugged HackRF or RTL-SDR reports no error. A pause of this process is no silence of theirs.
        self._silent_s = 0.0 if count > 0 else self._silent_s + min(time.monotonic() - began, POLL_S)
        if self._silent_s >= self._radio.silence_s:
            raise OSError(f"the radio was silent for {self._radio.silence_s:g} s")
        return None if count in (soapy_api.OVERFLOW, soapy_api.CORRUPTION) else max(count, 0)

    def _measure_gap(self) -> Missing:
        """Return the length of an overflow, which SoapySDR does not state.

        The driver's queue is discarded, as the gap may lie anywhere in it. What the stream then lags was lost.
        """
        scratch = np.empty(self._radio.block_samples * self._radio.sample_type.sample_bytes, np.uint8).data
        discarded, lags, until = 0, list[int](), time.monotonic() + _CATCH_UP_S
        while len(lags) < 2 or time.monotonic() < until:
            if count := self._read(scratch):
                discarded += count
                lags.append(self._clock.behind() - discarded)
            elif count is None:
                del lags[:-1]
        missing = discarded + max(min(lags), 0)
        self._clock.skip(missing)
        return Missing(missing)


@dataclass(frozen=True)
class LocalRadio:
    """A radio that is plugged in. One that cannot be opened has a `problem`, and no ranges or rate."""

    source: str
    driver: str
    label: str
    ranges_hz: tuple[tuple[float, float], ...] = ()
    sample_rate_hz: float | None = None
    """The rate that it gets by default."""
    problem: str | None = None


def local_radios() -> list[LocalRadio]:
    """Return the radios on this machine's own buses. Each is opened for a moment, and no setting is changed."""
    radios = []
    for found in local_devices():
        named = LocalRadio(found.source, found.driver, found.label)
        try:
            with closing(Device(found.driver, found.arguments)) as device:
                rate_hz = _choose_rate(device, driver_of(found.driver), None)
                radios.append(replace(named, ranges_hz=device.ranges("getFrequencyRange"), sample_rate_hz=rate_hz))
        except OSError as error:
            radios.append(replace(named, problem=str(error)))
    return radios


def open_soapy(text: str, overrides: Overrides, gain: Gain | None) -> Soapy:
    """Open the radio that `soapy:KEY=VALUE,...` names. Without a driver, only local radios are considered."""
    if overrides.format:
        raise InputError("--format", "does not apply to a SoapySDR radio, which states its own", "Leave --format out")
    arguments = _parse_arguments(text)
    antenna = arguments.pop("antenna", None)
    try:
        found = _choose(text, arguments)
        device = Device(found.driver, found.arguments, overrides.channel or 0)
        try:
            radio = _configured(text, found, device, antenna, overrides, gain)
        except BaseException:
            device.close()
            raise
    except OSError as error:
        remedy = "Close any other program that uses the radio, and check its cable and your permission to use it"
        raise InputError(text, f"cannot be opened ({error})", remedy) from error
    if (centre_hz := radio.center_frequency_hz) and (refusal := radio.refusal(centre_hz)):
        radio.close()
        raise InputError(text, f"cannot tune to {format_hertz(centre_hz)}: {refusal}", "Give another --center")
    _in_use[found.source] = radio
    return radio


def _parse_arguments(text: str) -> dict[str, str]:
    parts = [part.partition("=") for part in text.partition(":")[2].removeprefix("//").split(",") if part.strip()]
    if not all(key.strip() and equals for key, equals, _ in parts):
        remedy = "Write KEY=VALUE pairs with commas between, as in soapy:driver=hackrf. `rfwarden radios` lists them"
        raise InputError(text, "does not name a radio", remedy)
    return {key.strip(): value.strip() for key, _, value in parts}


def _choose(text: str, arguments: dict[str, str]) -> Found:
    """Return the first radio that matches and that no other source of this process has."""
    installed = soapy_api.drivers()
    if wanted := arguments.pop("driver", None):
        if (driver := next((each for each in installed if each.lower() == wanted.lower()), None)) is None:
            remedy = "Use one of those, or install the radio's module, such as soapysdr0.8-module-hackrf on Debian"
            raise InputError(text, f"names no installed driver (installed: {', '.join(installed) or 'none'})", remedy)
        matches = find_devices(driver, arguments)
    else:
        matches = [each for each in local_devices() if arguments.items() <= each.arguments.items()]
    if free := [each for each in matches if each.source not in _in_use]:
        return free[0]
    if matches:
        raise InputError(text, "names a radio that another source has", "Give one source all of its bands")
    if others := [each.source for each in local_devices()]:
        raise InputError(text, "matches no radio", f"Plug it in, or use {' or '.join(others)}")
    raise InputError(text, "matches no radio", "Plug it in, and close any other program that uses it")


def _configured(
    text: str, found: Found, device: Device, antenna: str | None, overrides: Overrides, gain: Gain | None
) -> Soapy:
    driver, channel = driver_of(found.driver), overrides.channel or 0
    if channel >= (channels := device.channels()):
        raise InputError(text, f"has no receive channel {channel}", f"It has {channels}, counted from 0")
    if antenna and antenna not in (antennas := device.names("listAntennas")):
        raise InputError(text, f"has no antenna {antenna}", f"Use one of: {', '.join(antennas)}")
    stream_format, scale = _choose_format(device)
    rate_hz = _choose_rate(device, driver, overrides.sample_rate_hz)
    gains = _usual_gains(device, driver) if gain is None else {0.0: _fixed_gain(device, found.driver, gain)}
    setup = _Setup(found, channel, antenna, rate_hz, gains, stream_format, scale)
    rate_hz, usable_share = setup.configure(device)
    warnings = []
    if may_search_the_network(found):  # SoapySDR runs a driver's search whenever it opens a device
        warnings.append(f"The driver of {text} may search the local network for radios each time that it is opened.")
    if abs((asked_hz := overrides.sample_rate_hz or setup.rate_hz) - rate_hz) > 1e-3 * rate_hz:
        warnings.append(f"{text} samples at {format_hertz(rate_hz)}, as it cannot do {format_hertz(asked_hz)}.")
    return Soapy(
        name=text,
        sample_rate_hz=rate_hz,
        center_frequency_hz=overrides.center_frequency_hz,
        sample_type=overrides.oriented(text, SIGMF_TYPES[_FORMATS[stream_format]]),
        warnings=tuple(warnings),
        ranges_hz=device.ranges("getFrequencyRange") or _ANY_FREQUENCY,
        usable_share=usable_share,
        settling_s=driver.settling_s + _USUAL_TRANSFER_S,
        gain_db=setup.set_gain(device, 0.0),
        backoffs_db=tuple(gains),
        setup=setup,
        device=device,
    )


def _choose_format(device: Device) -> tuple[str, float]:
    """Return the stream's format, and the factor to full scale. A 12-bit converter's CS16 ends at 2048."""
    name, full_scale = device.native_format()
    if name not in _FORMATS or not full_scale > 0:  # such as packed CS12; every driver converts to CF32
        return "CF32", 1
    stored = SIGMF_TYPES[_FORMATS[name]]
    if stored.kind == "f":
        return name, 1 / full_scale
    return name, max(round(2 ** (stored.bits - 1) / full_scale), 1) if stored.kind == "i" else 1


def _choose_rate(device: Device, driver: Driver, asked_hz: float | None) -> float:
    """Return a rate that the driver lists, as some read back whatever they were given."""
    ranges_hz = device.ranges("getSampleRateRange") or _ANY_FREQUENCY
    if driver.any_rate:
        ranges_hz = ((min(ranges_hz)[0], max(ranges_hz)[1]),)
    if asked_hz:
        return _nearest(asked_hz, ranges_hz)
    return _nearest(driver.rate_hz, [each for each in ranges_hz if each[0] <= driver.rate_hz] or ranges_hz)


def _nearest(value: float, ranges: Iterable[tuple[float, float]]) -> float:
    return min((min(max(value, low), high) for low, high in ranges), key=lambda each: abs(each - value))


def _usual_gains(device: Device, driver: Driver) -> Mapping[float, Gain]:
    if driver.gains:
        return driver.gains
    low_db, high_db = device.limits("getGainRange")
    usual_db = _nearest(driver.gain_db or low_db + _USUAL_GAIN_SHARE * (high_db - low_db), [(low_db, high_db)])
    backoffs_db = (step * _BACKOFF_STEP_DB for step in range(_BACKOFF_STEPS))
    return {each: usual_db - each for each in backoffs_db if usual_db - each >= low_db}


def _fixed_gain(device: Device, driver: str, gain: Gain) -> Gain:
    """Check the user's gain. Amplifiers that it does not name keep their usual gains."""
    if not isinstance(gain, dict):
        _check_gain("the gain", gain, (0.0, _HACKRF_MAX_DB) if driver == "hackrf" else device.limits("getGainRange"))
        return hackrf_gain(gain) if driver == "hackrf" else gain
    names = {name.upper(): name for name in device.names("listGains")}
    for name, gain_db in gain.items():
        if name not in names:
            remedy = f"Give one number, or any of: {', '.join(names.values())}"
            raise InputError("--gain", f"the radio has no amplifier {name}", remedy)
        _check_gain(name, gain_db, device.limits("getGainElementRange", names[name]))
    usual = _usual_gains(device, driver_of(driver))[0]
    return (usual if isinstance(usual, dict) else {}) | {names[name]: gain_db for name, gain_db in gain.items()}


def _check_gain(name: str, gain_db: float, limits_db: tuple[float, float]) -> None:
    if not limits_db[0] <= gain_db <= limits_db[1]:
        raise InputError("--gain", f"{name} cannot be {gain_db:g} dB", "Give {:g} to {:g}".format(*limits_db))
