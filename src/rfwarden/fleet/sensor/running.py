"""Running a sensor."""

from pathlib import Path

from rfwarden.fleet.processes import alone, supervise
from rfwarden.fleet.sensor.membership import fleet_folder, load_membership
from rfwarden.fleet.sensor.stock import open_stock


def run(home: Path | None = None, new_ledger: bool = False) -> bool:
    """Until SIGINT or SIGTERM. False if it cannot go on, as when it is revoked, which it has then said."""
    folder = fleet_folder(home)
    if terms := load_membership(folder).terms:
        open_stock(terms, folder, new_ledger)  # refuses a budget whose ledger is missing
    with alone(folder, "fleet run"):
        return supervise(["rfwarden.fleet.sensor.sensor"], folder)
