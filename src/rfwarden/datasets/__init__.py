"""Labelled recordings, and the training examples that are made from them. Nothing here needs torch.

- `labelled` reads recordings with the labels of their folders or annotations.
- `noisy_drone` reads the Noisy Drone RF sets, whose `.pt` files `torch_file` opens.
- `radioml` and `drone_sets` read the other research sets, whose archives `downloads` and `rar` stream.
- `splits` holds recordings out, partitions them among sensors, and guards against leakage between the sides.
- `extraction` chooses the bursts that a label means, and makes examples of them.
- `clustering` sorts bursts into kinds, and `review` uses that to find recordings that look mislabelled.
- `interference` finds a site's steady interferers in its recordings.
- `cache` keeps the examples on disk, and memory-maps them.
"""
