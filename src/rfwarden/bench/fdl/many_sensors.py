"""What a large federation costs in one process."""

import resource
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from rfwarden.bench.experiment import Result, Setting
from rfwarden.bench.fdl.task import LABELS, Task
from rfwarden.federated.run_config import choose_start
from rfwarden.federated.settings import Settings
from rfwarden.learn.federation import Federation


def many_sensors(setting: Setting) -> Result:
    """Each sensor draws its 300 examples from the task's 3,000. Memory is the peak of this whole process."""
    pool, rng = Task(setting).examples("train", setting.size(320, 3000)), np.random.default_rng(0)
    sensors = {
        f"sensor-{number}": pool.take(np.sort(rng.choice(len(pool.labels), setting.size(24, 300), replace=False)))
        for number in range(setting.size(5, 125))
    }
    federation = Federation("bench", sensors, choose_start(Settings().network, LABELS), Settings())
    coordinator, result = federation.coordinator, {}
    steps: dict[str, Callable[[], object]] = {
        "opening": coordinator.initialise_head,
        "round": coordinator.train_round,
        "closing": partial(coordinator.finalise, "bench"),
    }
    for name, step in steps.items():
        began, sensors_s = time.perf_counter(), federation.transport.sensors_s
        step()
        took_s = time.perf_counter() - began
        result[name] = {
            "seconds": took_s,
            "coordinator_share": 1 - (federation.transport.sensors_s - sensors_s) / took_s,
            "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10,
        }
    return {"sensors": len(sensors), "steps": result}
