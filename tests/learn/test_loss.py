import numpy as np
import pytest
import torch

from rfwarden.learn.lsnet import anchor_distances, class_anchor_loss


def equation_5(z, alpha):
    return np.array([np.sqrt(np.sum((z - alpha * e) ** 2)) for e in np.eye(len(z))])


def equation_9(z, y, alpha, weight):
    d = equation_5(z, alpha)
    equation_6 = np.log(1 + sum(np.exp(d[y] - d[j]) for j in range(len(z)) if j != y))
    equation_8 = d[y]
    return equation_6 + weight * equation_8


@pytest.mark.parametrize("classes", [1, 2, 7])
@pytest.mark.parametrize(("alpha", "weight"), [(0.1, 0.1), (10, 0.1), (3, 0)])
def test_matches_the_papers_equations(classes, alpha, weight):
    rng = np.random.default_rng(0)
    logits, targets = rng.normal(0, 4, (20, classes)), rng.integers(classes, size=20)

    distances = anchor_distances(torch.from_numpy(logits), alpha)
    loss = class_anchor_loss(torch.from_numpy(logits), torch.from_numpy(targets), alpha, weight)

    np.testing.assert_allclose(distances, [equation_5(z, alpha) for z in logits], rtol=1e-12)
    expected = np.mean([equation_9(z, y, alpha, weight) for z, y in zip(logits, targets, strict=True)])
    assert loss.item() == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("targets", [[0, 1, 2], [1, 2, 0]], ids=["own anchor", "another's anchor"])
def test_gradient_is_finite_on_an_anchor(targets):
    logits = (10 * torch.eye(3)).requires_grad_()
    class_anchor_loss(logits, torch.tensor(targets), 10, 0.1).backward()
    assert logits.grad.isfinite().all()


def test_distant_anchors_do_not_overflow():
    loss = class_anchor_loss(torch.tensor([[1000.0, 0]]), torch.tensor([1]), 1000, 0)
    assert loss.item() == pytest.approx(1000 * 2**0.5)


def test_half_precision_logits_give_single_precision_distances():
    logits = torch.tensor([[9.5, 0.25, -1]])
    torch.testing.assert_close(anchor_distances(logits.bfloat16(), 10), anchor_distances(logits, 10))


def test_priors_weigh_each_rival_by_how_much_more_common_it_is():
    rng, counts = np.random.default_rng(0), np.array([90.0, 9, 1])
    logits, targets = rng.normal(0, 4, (20, 3)), rng.integers(3, size=20)
    loss = class_anchor_loss(*map(torch.from_numpy, (logits, targets)), 10, 0.1, torch.from_numpy(np.log(counts)))
    expected = [
        np.log(np.sum(counts / counts[y] * np.exp(d[y] - d))) + 0.1 * d[y]
        for d, y in zip((equation_5(z, 10) for z in logits), targets, strict=True)
    ]
    assert loss.item() == pytest.approx(np.mean(expected), rel=1e-12)
