"""Differential privacy for each recording, enforced at the sensor, so that it also holds against the coordinator.

All that a private sensor sends is a sum over its units plus Gaussian noise. One unit adds at most 1 to the sum's L2
norm, so noise of deviation sigma costs 1 / sigma^2. Costs add, and no unit passes the budget that epsilon gives.
Only `worker.PrivateWorker.work` spends it, by calling `ledger.Ledger.release` once for each plan.

In reading order:

- `units`: what is protected as one, and examples that depend on one unit each.
- `accountant`: from epsilon to a budget, and each round's share of it.
- `mechanisms`: the noise, and the sums of bounded sensitivity. `learn.dp_sgd` has the sum of gradients, in torch.
- `ledger`: what each unit has spent, across runs and crashes.
- `worker`: the sensor's side, which joins these, and refuses a run that would void the bound.
- `estimates`: the coordinator's side. It only post-processes noisy sums, so the guarantee does not rest on it.
"""
