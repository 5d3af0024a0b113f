"""Running a sensor."""

from pathlib import Path

from rfwarden.fleet.processes import alone, supervise
from rfwarden.fleet.sensor.membership import fleet_folder, load_membership


def run(home: Path | None = None) -> bool:
    """Until SIGINT or SIGTERM. False if it cannot go on, as when it is revoked, which it has then said."""
    folder = fleet_folder(home)
    load_membership(folder)
    with alone(folder, "fleet run"):
        return supervise(["rfwarden.fleet.sensor.sensor"], folder)
