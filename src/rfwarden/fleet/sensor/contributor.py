"""A sensor's part in one run: its examples, and its answers to the plans that it can trust."""

import time
from pathlib import Path

import safetensors
import safetensors.numpy
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from rfwarden.core.arrays import digest
from rfwarden.core.progress import silent
from rfwarden.datasets.cache import Cache
from rfwarden.datasets.interference import SiteRecordings
from rfwarden.datasets.splits import identified
from rfwarden.federated.messages import Reason, Refusal
from rfwarden.federated.participant import Participant
from rfwarden.federated.state import StoredMemory
from rfwarden.federated.statistics import Networks
from rfwarden.fleet.protocol import Announcement, SignedPlan
from rfwarden.fleet.sensor.local_data import LocalDataSet, PrivateDataSet
from rfwarden.fleet.sensor.membership import Membership
from rfwarden.learn.federation import make_worker
from rfwarden.learn.partitions import sensor_examples
from rfwarden.learn.personal import personalise
from rfwarden.learn.trainer import TorchTrainer, choose_device
from rfwarden.model.model import Model
from rfwarden.privacy.units import pieces_of, private_examples
from rfwarden.privacy.worker import validate_private_config
from rfwarden.storage import home_folder


class Contributor:
    def __init__(
        self,
        announcement: Announcement,
        membership: Membership,
        data_set: LocalDataSet | PrivateDataSet,
        key: Ed25519PrivateKey,
        folder: Path,
    ) -> None:
        """Make the examples. A private sensor checks the run before it opens any recording."""
        if isinstance(data_set, PrivateDataSet):
            validate_private_config(announcement.config)
        self.announcement, self.config = announcement, announcement.config
        self._membership = membership
        self._last: tuple[str, bytes] | None = None
        config, terms, store = self.config, data_set.terms, Cache(home_folder(folder.parent, "cache"))
        spec, settings, allowance = config.spec, config.settings, None
        items = [item for item in data_set.items() if set(item.labels) & set(spec.labels)]
        if config.private:
            pieces = pieces_of(items, terms.unit_s)
            self.examples, units = private_examples(pieces, spec, store, silent)
            self._recordings = SiteRecordings([item for _, item in pieces], spec, 1, 0, store)
            allowance = data_set.allowance(units) if isinstance(data_set, PrivateDataSet) else None
        else:
            wanted = -(-settings.training.examples // announcement.sensors)
            _, examples, recordings = sensor_examples({"": identified(items)}, spec, settings, wanted, store, silent)
            self.examples, self._recordings = examples[""], recordings[""]
        trainer = TorchTrainer(spec, settings, 0, choose_device("auto"))
        worker = make_worker(config, self.examples, trainer, Networks(spec.architecture), allowance)
        self._participant = Participant(
            key, config, worker, StoredMemory(home_folder(folder, "memory"), announcement.run)
        )

    def answer(self, signed_plan: bytes, packed: bytes) -> bytes:
        """Return the signed update. Raise `Refusal` unless the fleet signed this plan for this sensor and tensors."""
        plan = SignedPlan.unseal(signed_plan, self._membership.pins.signing_key).plan
        if (plan.run, plan.sensor) != (self.announcement.run, self._membership.sensor):
            raise Refusal(Reason.NO_OPEN_PLAN)
        if time.time() > plan.expires_at:
            raise Refusal(Reason.EXPIRED)
        try:
            tensors = safetensors.numpy.load(packed)
        except (safetensors.SafetensorError, KeyError):
            raise Refusal(Reason.MALFORMED) from None
        if digest(tensors) != plan.base_model:
            raise Refusal(Reason.WRONG_BASE)
        # A plan whose answer was lost comes again.
        if self._last is None or self._last[0] != plan.nonce:
            self._last = plan.nonce, self._participant.answer(plan, tensors).to_bytes()
        return self._last[1]

    def personal(self, model: Model) -> Model:
        """Return the model, adapted to this sensor's site."""
        return personalise(model, self.examples, self._recordings, self.config.settings, choose_device("auto"))
