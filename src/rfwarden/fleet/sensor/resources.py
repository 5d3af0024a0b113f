"""What a sensor without a budget tells the scheduler of itself."""

import psutil

from rfwarden.core.messages import Condition


class Resources:
    def __init__(self) -> None:
        self._process = psutil.Process()
        self.link_bytes_per_s = Condition.link_bytes_per_s

    def condition(self) -> Condition:
        """The load is that of other processes, since the last call."""
        load = (psutil.cpu_percent() - self._process.cpu_percent() / (psutil.cpu_count() or 1)) / 100
        battery = psutil.sensors_battery()
        charge = battery.percent / 100 if battery and not battery.power_plugged else 1.0
        # Rounded coarsely, or the memory in use would tell how many recordings there are.
        free_bytes = min(psutil.virtual_memory().available // 5e8 * 5e8, Condition.free_memory_bytes)
        return Condition(round(min(max(load, 0), 1), 1), free_bytes, charge, self.link_bytes_per_s)
