"""A sensor's worker for a run, with the trainer that the run calls for."""

from collections.abc import Callable

from rfwarden.core.examples import ExampleSet
from rfwarden.learn.trainer import TorchTrainer
from rfwarden.rounds.charter import Charter
from rfwarden.rounds.embedder import Embedder, Networks
from rfwarden.rounds.inspection import inspect_charter
from rfwarden.rounds.participant import PlainWorker, Trainer, Worker
from rfwarden.rounds.private.worker import Allowance, PrivateWorker
from rfwarden.rounds.start import bundled_start


def make_worker(
    charter: Charter,
    examples: ExampleSet,
    plain: TorchTrainer,
    networks: Networks,
    allowance: Allowance | None,
    fault: Callable[[Trainer], Trainer] | None = None,
) -> Worker:
    """`plain` trains if the run is not private. With an allowance, a run that would void it raises `InputError`."""
    spoiled = fault or (lambda trainer: trainer)
    if allowance:
        inspect_charter(charter)
    if not charter.private:
        return PlainWorker(charter.blueprint, examples, spoiled(plain), networks)
    from rfwarden.learn.private_trainer import PrivateTrainer  # Opacus takes two seconds to import

    bundled, embedder = bundled_start(charter.settings.network), Embedder(examples, networks)
    return PrivateWorker(
        charter,
        examples,
        embedder,
        lambda noise: spoiled(PrivateTrainer(charter, bundled, embedder, plain.device, noise)),
        allowance,
    )
