"""Small files in the layouts of Noisy Drone RF, written by torch itself."""

import numpy as np
import torch

from rfwarden import simulate as sim

NUMBERS = {label: number for number, label in enumerate(sim.NOISY_DRONE_CLASSES)}


def simulated(labels, snrs_db, each):
    rng = np.random.default_rng(8)
    rows = [(label, snr_db) for _ in range(each) for label in labels for snr_db in snrs_db]
    return [(label, snr_db, sim.noisy_drone_window(label, snr_db, rng)) for label, snr_db in rows]


def planes(samples):
    return torch.tensor(np.stack((samples.real, samples.imag), axis=-2), dtype=torch.float32)


def write_v1(folder, windows, **changes):
    folder.mkdir(parents=True, exist_ok=True)
    labels, snrs_db, samples = zip(*windows, strict=True)
    content = {
        "x_iq": planes(np.stack(samples)),
        "x_spec": torch.zeros(len(labels), 2, 4, 4),
        "y": torch.tensor([NUMBERS[label] for label in labels]),
        "snr": torch.tensor(snrs_db, dtype=torch.int32),
        "duty_cycle": torch.ones(len(labels)),
    }
    torch.save(content | changes, folder / "dataset.pt")
    rows = "".join(f"{n},{sim.NOISY_DRONE_CLASSES[label]},{n},1\n" for label, n in NUMBERS.items())
    (folder / "class_stats.csv").write_text(",class,class_int,count\n" + rows)
    return folder


def write_v2(folder, windows):
    folder.mkdir(parents=True, exist_ok=True)
    for number, (label, snr_db, samples) in enumerate(windows):
        content = {"x_iq": planes(samples), "y": torch.tensor(NUMBERS[label]), "snr": torch.tensor(snr_db)}
        torch.save(content, folder / f"IQdata_sample{number}_target{NUMBERS[label]}_snr{snr_db}.pt")
    return folder
