"""Running a fleet's server."""

import tempfile
from pathlib import Path

from rfwarden.fleet.processes import alone, supervise
from rfwarden.fleet.server.folder import Fleet, set_fact, split_address

_PARTS = tuple(f"rfwarden.fleet.server.{name}" for name in ("superlink", "gateway", "coordinator"))


def serve(fleet: Fleet, listen: str | None = None) -> bool:
    """Until SIGINT or SIGTERM. False if a part could not start, which it has then said."""
    listen = listen or fleet.setup.pins.address
    split_address(listen, "--listen")
    limits = fleet.settings().fleet
    # A socket's path may be only about 100 bytes long, so it cannot lie in the fleet's folder.
    with alone(fleet.folder, "fleet serve"), tempfile.TemporaryDirectory(prefix="rfwarden-") as private:
        with fleet.database.transaction() as connection:  # for a gateway that restarts while the file has a mistake
            set_fact(connection, "limits", limits.model_dump_json())
        return supervise(_PARTS, fleet.folder, str(Path(private, "superlink")), listen)
