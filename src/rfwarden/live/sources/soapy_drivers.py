"""What differs between SoapySDR's drivers: how to find their devices without the network, and their settings.

The facts are from each module's source. Gains and settling times are cautious choices, and none was measured.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from rfwarden.live.sources import soapy_api
from rfwarden.live.sources.gain import Gain


@dataclass(frozen=True)
class Driver:
    """The settings for one driver. The defaults are for a driver that is not known here."""

    local: Mapping[str, str] | None = None
    """The arguments with which it looks at this machine's buses only, or None if it may search the network."""
    rate_hz: float = 20e6
    any_rate: bool = False
    """Whether it also takes the rates between those that it lists."""
    filter_share: float = 1.0
    """The analogue filter's width, as a share of the sample rate."""
    usable_share: float = 0.8
    settling_s: float = 0.02
    """From the return of a retune to the first good sample, with the shortest delay on the way to the host."""
    gain_db: float | None = None
    """The usual overall gain. The default is 60% of the way up its range."""
    gains: Mapping[float, Gain] | None = None
    """The setting for each back-off in dB, where the overall gain is shared out badly."""
    stream: Mapping[str, str] = field(default_factory=dict)
    logs_failures: bool = False
    """Whether a call that fails only logs an error, and the value that was asked for is still read back."""


def _hackrf(lna_db: float, vga_db: float) -> dict[str, float]:
    # The RF amplifier is the part that a strong signal destroys.
    return {"AMP": 0.0, "LNA": lna_db, "VGA": vga_db}


DRIVERS = {
    "hackrf": Driver(
        local={},
        any_rate=True,
        filter_share=0.75,
        usable_share=0.75,
        settling_s=0.005,
        gains={0: _hackrf(32, 24), 8: _hackrf(32, 16), 16: _hackrf(24, 16), 24: _hackrf(16, 16), 32: _hackrf(8, 16)},
        stream={"buffers": "64"},  # 0.4 s; the default of 15 lasts 0.1 s
        logs_failures=True,
    ),
    "rtlsdr": Driver(
        local={},
        rate_hz=2.4e6,
        gains={backoff: {"TUNER": 36.0 - backoff} for backoff in (0, 8, 16, 24, 32)},
        stream={"bufflen": "32768", "buffers": "64"},  # the default transfer lasts 55 ms, which each retune would cost
    ),
    # Its gains are indices, and a step of the VGA is about 3.5 dB.
    "airspy": Driver(
        local={}, rate_hz=10e6, gains={7 * n: {"LNA": 10.0, "MIX": 10.0, "VGA": 10.0 - 2 * n} for n in range(5)}
    ),
    "bladerf": Driver(local={}, gain_db=40),
    "lime": Driver(local={}, gain_db=45),
    # The finders of the networked USRPs broadcast, unless `type` names another family.
    "uhd": Driver(local={"type": "b200"}, gain_db=45),
    # Its finder always includes a DNS-SD search. USB 2.0 carries little more than this rate.
    "plutosdr": Driver(rate_hz=4e6, gain_db=50),
}
_ADDRESS_KEYS = ("addr", "resource")


def driver_of(name: str) -> Driver:
    return DRIVERS.get(name, Driver())


def hackrf_gain(gain_db: float) -> dict[str, float]:
    """Share an overall gain between a HackRF's LNA and VGA. Its driver would turn the RF amplifier on above 51 dB.

    >>> hackrf_gain(60)
    {'AMP': 0.0, 'LNA': 32.0, 'VGA': 28.0}
    """
    lna_db = min(8.0 * (0.6 * gain_db // 8), 40.0)
    return _hackrf(lna_db, 2.0 * ((gain_db - lna_db) // 2))


@dataclass(frozen=True)
class Found:
    """A device, and how to open that very one."""

    driver: str
    arguments: Mapping[str, str]
    label: str

    @property
    def source(self) -> str:
        """The SOURCE that names it."""
        return "soapy:" + ",".join(f"{key}={value}" for key, value in {"driver": self.driver, **self.arguments}.items())


def find_devices(driver: str, arguments: Mapping[str, str]) -> list[Found]:
    """Return one driver's devices. A driver that can keep off the network does, unless it is given an address."""
    addressed = any(key.startswith(_ADDRESS_KEYS) for key in arguments)
    asked = {**({} if addressed else driver_of(driver).local or {}), **arguments}
    return [
        Found(driver, asked | {key: each[key] for key in ("serial",) if each.get(key)}, each.get("label", driver))
        for each in soapy_api.find(driver, asked)
        if addressed or each.get("media") != "TCP"  # LimeSuite may list a remote connection that it has not tried
    ]


def may_search_the_network(found: Found) -> bool:
    """Return whether opening the device may broadcast. SoapyRemote does not, once it is given its server."""
    return driver_of(found.driver).local is None and "remote" not in found.arguments


def installed_drivers() -> tuple[list[str], list[str]]:
    """Return the installed drivers that can keep to this machine's buses, and those that may search the network."""
    names = soapy_api.drivers()
    local = [name for name in names if driver_of(name).local is not None]
    return local, [name for name in names if name not in local]


def local_devices() -> list[Found]:
    """Return the radios on this machine's own buses. Nothing is sent on any network."""
    return [found for name in installed_drivers()[0] for found in find_devices(name, {})]
