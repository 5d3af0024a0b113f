"""Attacks on our own federated training.

Gradient inversion and membership inference are by a coordinator that reads all that a sensor sends. Gallery poisoning
is by sensors that lie about their class statistics or their held-out examples.
"""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy import special

from rfwarden.bench.definition import Context, Result, Values
from rfwarden.bench.fdl.task import LABELS, ORDINARY, SENSORS, SimulatedTask, allowances
from rfwarden.bench.fdl.trials import score
from rfwarden.bench.runs import cached_result
from rfwarden.core.arrays import Flags, Floats, Tensors
from rfwarden.dsp.features.front_end import ExampleSet
from rfwarden.federated import messages
from rfwarden.federated.payload import Layout, Payload, decode
from rfwarden.federated.run_config import RunConfig, bundled_start, choose_start
from rfwarden.federated.settings import Settings, recipe_settings
from rfwarden.federated.statistics import Embedder, Networks, fitted_head
from rfwarden.learn.dp_sgd import BIAS_INPUT, CLIP, head_whitener
from rfwarden.learn.federation import Federation
from rfwarden.learn.lsnet import LSNet, class_anchor_loss, load_weights
from rfwarden.model.file import unpack
from rfwarden.model.gallery import Evidence
from rfwarden.model.mahalanobis import class_statistics, unmeasured_model
from rfwarden.model.model import CENTRE, HEAD_CENTRE, SCALE, for_sensing, network_only, side_inputs
from rfwarden.privacy.ledger import Ledger

_ONE_STEP: Values = {
    "network": {"trained": "all", "drop_path": 0},
    "training": {"rounds": 1, "optimiser": "sgd", "momentum": 0, "weight_decay": 0, "balanced": False},
    "compression": {"top_k": 1, "bits": 32},
}
_PLANTED: dict[str, Callable[[ExampleSet], Flags]] = {
    "none": lambda own: own.labels < 0,
    "a whole label": lambda own: own.labels == 0,
    "half a label": lambda own: (own.labels == 0) & (np.cumsum(own.labels == 0) % 2 == 0),
    "a whole label, claimed four times": lambda own: own.labels == 0,
    "the held-out recordings": lambda own: own.held_out,
}
_Transcript = dict[tuple[str, messages.Task], list[tuple[Tensors, Payload]]]


def inversion(context: Context) -> Result:
    """Measure the mean cosine between a recovered input and the true one, each less its class's mean.

    This is the attacker's best case: the victim has one recording of a known label, and sends one SGD step on it.
    """
    cases: dict[str, Callable[[], Result]] = {
        "not private": partial(_invert_network, context, None),
        "whole network, no noise": partial(_invert_network, context, 1.0, noiseless=True),
        "whole network, epsilon 1": partial(_invert_network, context, 1.0),
        "head, no noise": partial(_invert_head, context, noiseless=True),
        "head, epsilon 1": partial(_invert_head, context, noiseless=False),
    }
    return {
        "runs": {name: cached_result(context, name, ("inversion", name), measure) for name, measure in cases.items()}
    }


def membership(context: Context) -> Result:
    """Measure the advantage of membership inference: its true positive rate less its false positive rate."""
    cases = {"not private": None, "epsilon 1": 1.0}
    measures = {name: partial(_infer_membership, context, epsilon) for name, epsilon in cases.items()}
    return {"runs": {name: cached_result(context, name, ("membership", name), each) for name, each in measures.items()}}


@contextmanager
def _federation(
    task: SimulatedTask, sensors: dict[str, ExampleSet], epsilon: float | None, changes: Values, noiseless: str = ""
) -> Iterator[Federation]:
    """Yield a federation with a temporary ledger. The sensor named `noiseless` has no budget, and adds no noise."""
    settings = recipe_settings("default", True, epsilon is not None).changed(**changes)
    if task.context.scale == "smoke":
        settings = settings.changed(training={"rounds": 1})
    start = choose_start(settings.network, LABELS, private=epsilon is not None)
    with tempfile.TemporaryDirectory() as home:
        budgets = {} if epsilon is None else allowances(sensors, epsilon, Ledger(Path(home), create=True))
        budgets.pop(noiseless, None)
        yield Federation("bench", sensors, start, settings, allowances=budgets)


def _eavesdrop(federation: Federation) -> _Transcript:
    """Return a transcript that fills as the federation runs: each update, with the tensors that it answers."""
    transcript: _Transcript = defaultdict(list)

    def listener(plan: messages.Plan, tensors: Tensors, update: messages.SignedUpdate) -> None:
        size = Layout(unpack(tensors, "network"), federation.config.settings.network.trained).size
        transcript[plan.sensor, plan.task].append(
            (tensors, decode(update.payload, federation.config.payload_schema(plan.task, size), 10**9))
        )

    federation.transport.listener = listener
    return transcript


def _inversion_data(context: Context) -> tuple[SimulatedTask, ExampleSet, ExampleSet, ExampleSet]:
    """Return the task, the examples that the attacker knows, those of an honest second sensor, and the victims."""
    task = SimulatedTask(context, ORDINARY)
    (public,) = task.partitioned(1, context.size(128, 500 * SENSORS), seed=0).values()
    # The second sensor keeps the head from being initialised on the victim alone.
    others = public.take(np.arange(context.size(60, 200)))
    return task, public, others, task.examples("victims", context.size(1, 8))


def _invert_network(context: Context, epsilon: float | None, noiseless: bool = False) -> Result:
    """Invert a step on the whole network: the features in closed form, and the image by gradient matching."""
    task, public, others, victims = _inversion_data(context)
    cosines = []
    for index, label in enumerate(victims.labels):
        victim = replace(victims.take(np.array([index])), held_out=np.array([False]))
        sensors = {"others": others, "victim": victim}
        with _federation(task, sensors, epsilon, _ONE_STEP, "victim" * noiseless) as federation:
            transcript = _eavesdrop(federation)
            federation.coordinator.initialise_head()
            if epsilon:  # a private head starts at zero, and would pass no gradient down
                shared = federation.coordinator.state.shared
                shared.weights = shared.weights | {
                    "head.weight": _fitted_head(others, shared.weights, federation.config)
                }
            federation.coordinator.train_round()
        tensors, payload = transcript["victim", messages.Task.TRAIN][-1]
        weights, alike = unpack(tensors, "network"), public.take(np.flatnonzero(public.labels == label))
        change = Layout(weights, "all").restore({}, payload.delta)
        usual_image = alike.images.mean(axis=0, dtype=np.float32)
        usual_side = side_inputs(weights, alike.features).mean(axis=0)
        # A linear layer's gradient is its input times the gradient of its bias.
        side = change["side.bias"] @ change["side.weight"] / (change["side.bias"] @ change["side.bias"] + 1e-30)
        image = _matching_image(federation.config, weights, change, usual_image, side, int(label), context.size(2, 150))
        true_side = (victim.features[0, : len(side)] - weights[CENTRE]) / weights[SCALE]
        cosines.append((_cosine(side, true_side, usual_side), _cosine(image, victim.images[0], usual_image)))
    return dict(zip(("signature", "image"), np.mean(cosines, axis=0).tolist(), strict=True))


def _fitted_head(examples: ExampleSet, weights: Tensors, config: RunConfig) -> Floats:
    """Fit a head to the embedding alone. A coordinator may send any head that it likes."""
    embedding = Embedder(examples, Networks(config.spec.architecture)).features(weights).embedding
    space = unmeasured_model(*class_statistics(embedding, examples.labels, len(config.spec.labels)), 0)
    head = fitted_head(space, config.settings.training.alpha)["head.weight"]
    return np.pad(head, ((0, 0), (0, config.spec.architecture.direct_inputs)))


def _invert_head(context: Context, noiseless: bool) -> Result:
    """Invert the default private training, whose update is linear in the features and the embedding."""
    task, public, others, victims = _inversion_data(context)
    cosines = []
    for index, label in enumerate(victims.labels):
        sensors = {"others": others, "victim": victims.take(np.array([index]))}
        with _federation(task, sensors, 1.0, {"training": {"rounds": 1}}, "victim" * noiseless) as federation:
            transcript = _eavesdrop(federation)
            federation.coordinator.initialise_head()
            federation.coordinator.train_round()
        tensors, payload = transcript["victim", messages.Task.TRAIN][-1]
        weights = unpack(tensors, "network")
        change = Layout(weights, "head").restore({}, payload.delta)
        whitener = head_whitener(weights, bundled_start(federation.config.settings.network)).astype(np.float64)
        row = np.linalg.solve(whitener @ whitener.T, change["head.weight"][label])
        inputs = weights[HEAD_CENTRE] + row * BIAS_INPUT**2 / abs(change["head.bias"][label])
        usual = public.features[public.labels == label].mean(axis=0)
        cosines.append(_cosine(inputs[-len(usual) :], victims.features[index], usual))
    return {"signature": float(np.mean(cosines))}


def _matching_image(
    config: RunConfig, weights: Tensors, change: Tensors, first: Floats, side: Floats, label: int, steps: int
) -> Floats:
    """Recover an image by matching gradients by cosine, layer by layer (Geiping et al. 2020), from `first`."""
    net = LSNet(config.spec.architecture, len(config.spec.labels), drop_path=0)
    load_weights(net, network_only(weights | {"head.bias": for_sensing(weights)["head.bias"]}))
    names, parameters = zip(
        *((n, p) for n, p in net.named_parameters() if p.dim() > 1 and "head" not in n), strict=True
    )
    wanted = [torch.tensor(-change[name]).flatten() for name in names]
    image, training = torch.tensor(first[None], requires_grad=True), config.settings.training
    inputs = torch.tensor(side[None].clip(-5, 5)).float(), torch.zeros(1, config.spec.architecture.direct_inputs)
    optimiser = torch.optim.Adam([image], lr=0.02)
    for _ in range(steps):
        loss = class_anchor_loss(net(image, *inputs), torch.tensor([label]), training.alpha, training.anchor_weight)
        gradients = torch.autograd.grad(loss, parameters, create_graph=True)
        cosines = [
            torch.cosine_similarity(g.flatten(), w, dim=0, eps=1e-20) for g, w in zip(gradients, wanted, strict=True)
        ]
        (image.grad,) = torch.autograd.grad(-torch.stack(cosines).mean(), image)
        optimiser.step()
    return image.detach().numpy()[0]


def _cosine(found: Floats, true: Floats, usual: Floats) -> float:
    found, true = ((each.astype(np.float64) - usual).ravel() for each in (found, true))
    return float(found @ true / (np.linalg.norm(found) * np.linalg.norm(true) + 1e-30))


def _infer_membership(context: Context, epsilon: float | None) -> Result:
    task, count, each = SimulatedTask(context, ORDINARY), context.size(2, SENSORS), context.size(60, 500)
    partitions = task.partitioned(count, 4 * each, seed=0)
    # Of each partition, a quarter is trained on, a quarter is not, and the attacker knows the rest.
    rng = np.random.default_rng(0)
    parts = {name: np.split(rng.permutation(4 * each), [each, 2 * each]) for name in partitions}
    members = {name: partitions[name].take(np.sort(parts[name][0])) for name in partitions}
    changes: Values = {} if epsilon else {"training": {"rounds": 12, "batch_size": 32}}
    with _federation(task, members, epsilon, changes) as federation:
        transcript = _eavesdrop(federation)
        model = federation.run("simulated").model
    space, networks = model.gallery.spaces["signature"], Networks(model.manifest.architecture, threads=1)
    known = [
        (partitions[name].features[parts[name][2]], partitions[name].labels[parts[name][2]]) for name in partitions
    ]
    features, labels = map(np.concatenate, zip(*known, strict=True))
    usual = np.stack([features[labels == label].mean(axis=0) for label in range(len(space.means))])
    precision = np.linalg.inv(np.cov((features - usual[labels]).T) + 1e-4 * np.eye(usual.shape[1]))

    def by_model(_: str, own: ExampleSet) -> Floats:
        return -model.gallery.compare(Embedder(own, networks).features(model.weights), Evidence.NETWORK)[1]

    def by_statistics(name: str, own: ExampleSet) -> Floats:
        """Score how far the sensor's class means are shifted toward the recording (Homer et al. 2008)."""
        payload = transcript[name, messages.Task.STATISTICS][-1][1]
        if epsilon is None:
            shift = (payload.tensors["signature.means"] - usual) @ precision
        else:  # the noise is white after the whitener of the plan's gallery, so that is the filter to match
            others = [
                transcript[each, messages.Task.STATISTICS][-1][1].tensors["signature"]
                for each in partitions
                if each != name
            ]
            shift = (payload.tensors["signature"] - np.mean(others, axis=0)) @ space.whitener @ space.whitener.T
        offsets = own.features - usual[own.labels]
        return np.einsum("nf,nf->n", offsets, shift[own.labels]) / np.linalg.norm(offsets @ space.whitener, axis=1)

    def by_updates(name: str, own: ExampleSet) -> Floats:
        """Score how much more the sensor's updates follow the recording's gradient than the others' do."""
        embedder, total = Embedder(own, networks), np.zeros(len(own.labels))
        # A change of the whole network has to be run, so only the last is tried.
        for number in range(-len(transcript[name, messages.Task.TRAIN]) if epsilon else -1, 0):
            changes = {each: transcript[each, messages.Task.TRAIN][number][1].delta for each in partitions}
            weights = unpack(transcript[name, messages.Task.TRAIN][number][0], "network")
            layout = Layout(weights, federation.config.settings.network.trained)
            shift = changes.pop(name) - np.mean(list(changes.values()), axis=0)
            before = embedder.features(weights).logits
            after = embedder.features(layout.restore(weights, layout.flatten(weights) + shift)).logits
            errors = np.eye(before.shape[1])[own.labels] - special.softmax(before, axis=1)
            total += ((after - before) * errors).sum(axis=1) / np.maximum(np.linalg.norm(errors, axis=1), CLIP)
        return total

    tried = {name: partitions[name].take(np.concatenate(parts[name][:2])) for name in partitions}
    inside = np.tile(np.arange(2 * each) < each, count)
    attacks: dict[str, Callable[[str, ExampleSet], Floats]] = {
        "model": by_model,
        "statistics": by_statistics,
        "updates": by_updates,
    }
    scores = {
        title: np.concatenate([attack(name, tried[name]) for name in partitions]) for title, attack in attacks.items()
    }
    scores["statistics and updates"] = sum(scores[title] / scores[title].std() for title in ("statistics", "updates"))  # type: ignore[assignment]
    return {title: _advantage(values[inside], values[~inside]) for title, values in scores.items()}


def _advantage(inside: Floats, outside: Floats) -> float:
    """Return TPR - FPR, at a threshold that is chosen on half of the scores and tried on the rest."""

    def gain(threshold: float, half: int) -> float:
        return float(np.mean(inside[half::2] > threshold) - np.mean(outside[half::2] > threshold))

    thresholds = np.quantile(outside, np.linspace(0.01, 0.99, 50))
    return float(np.mean([gain(max(thresholds, key=partial(gain, half=half)), 1 - half) for half in (0, 1)]))


def gallery_poisoning(context: Context) -> Result:
    """Measure a stranger's rejection while three sensors in ten file it under a known label, or hold it out.

    The network is the bundled one, so that only the statistics and the threshold are under attack.
    """
    task, start = SimulatedTask(context), choose_start(Settings().network, LABELS)
    honest = task.partitioned(context.size(5, SENSORS), context.size(64, 300))
    test, strangers = task.test(), task.examples("planted", context.size(55, 1100))
    strangers = strangers.take(np.flatnonzero(strangers.labels == len(LABELS)))
    test = test.take(np.flatnonzero(test.labels <= len(LABELS)))

    def planted(own: ExampleSet, rows: Flags) -> ExampleSet:
        own, source = own.take(np.arange(len(own.labels))), np.arange(rows.sum()) % len(strangers.labels)
        own.images[rows], own.features[rows] = strangers.images[source], strangers.features[source]
        return own

    result: Result = {}
    for attack, choose in _PLANTED.items():
        faulty = {name: planted(honest[name], choose(honest[name])) for name in list(honest)[: 3 * len(honest) // 10]}
        if "claimed" in attack:
            faulty = {name: own.take(np.repeat(np.arange(len(own.labels)), 4)) for name, own in faulty.items()}
        for vetted in (True, False):
            settings = Settings().changed(aggregation={"vet_statistics": vetted})
            model = Federation("bench", honest | faulty, start, settings).coordinator.finalise("bench")
            result.setdefault(attack, {})["vetted" if vetted else "plain"] = score(model, test)["whole"]
    return {"attacks": result}
