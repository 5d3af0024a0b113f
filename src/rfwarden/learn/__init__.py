"""Training, which needs torch. `training.train` is the entry point.

- `lsnet` is the network and its loss.
- `trainer` trains it at one sensor, and `dp_sgd` does so with differential privacy.
- `partitions` gives each sensor its examples, and `federation` runs the sensors and a coordinator in one process.
- `personal` adapts the shared model to one site.
- `demo` is the demonstration, and `pretrain` builds the bundled models.
"""
