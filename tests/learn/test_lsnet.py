import numpy as np
import pytest
import torch
from opacus import GradSampleModule
from opacus.validators import ModuleValidator

from rfwarden.core.architecture import Architecture
from rfwarden.learn.lsnet import (
    Attention,
    Block,
    LSNet,
    anchor_distances,
    class_anchor_loss,
    export_weights,
    load_weights,
)

DEFAULT = Architecture(input_channels=3, image_size=64, norm="group")
SMALL = {
    norm: Architecture(input_channels=3, image_size=64, widths=(8, 16, 16, 32), depths=(1, 1, 1), norm=norm)
    for norm in ("batch", "group")
}


@pytest.fixture(autouse=True)
def seeded_on_one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield
    torch.set_num_threads(threads)


def count_parameters(net):
    return sum(parameter.numel() for parameter in net.parameters())


def test_paper_recipe_has_the_published_parameter_count():
    assert count_parameters(LSNet(Architecture(), 7)) == 358_023


def test_default_recipe_stays_small_with_a_hundred_classes():
    assert count_parameters(LSNet(DEFAULT, 100)) < 400_000


def test_layers_have_the_output_sizes_of_table_2():
    net = LSNet(Architecture(), 7)
    sizes = []
    for layer in (*net.stems, *net.stages, *net.downsamples, net.embedding, net.head):
        layer.register_forward_hook(lambda _layer, _inputs, output: sizes.append(tuple(output.shape[1:])))
    net(torch.randn(2, 2, 128, 128))
    assert sizes == [(16, 64, 64), *[(16, 32, 32)] * 2, *[(32, 16, 16)] * 2, *[(64, 8, 8)] * 2, (128,), (7,)]


@pytest.mark.parametrize("architecture", [Architecture(), DEFAULT], ids=["paper", "default"])
def test_every_parameter_gets_a_gradient(architecture):
    net = LSNet(architecture, 7, drop_path=0).double()
    for parameter in net.parameters():  # some start at zero, which hides those before them for one step
        parameter.data += 0.01 * torch.randn_like(parameter)
    size = architecture.image_size
    images = torch.randn(4, architecture.input_channels, size, size, dtype=torch.float64)
    class_anchor_loss(net(images), torch.arange(4), 10, 0.1).backward()
    # In double precision, a parameter that a norm cancels gets about 1e-17.
    assert [name for name, parameter in net.named_parameters() if parameter.grad.abs().max() < 1e-10] == []


@pytest.mark.parametrize(("architecture", "passes_on"), [(Architecture(), True), (DEFAULT, False)])
def test_only_a_network_of_whole_bands_starts_with_stems_that_pass_the_image_on(architecture, passes_on):
    net = LSNet(architecture, 7)
    assert (net.stems[0].depthwise1.weight[:, 0, 1, 1].mean().item() > 0.8) == passes_on
    assert net.stages[0][0].attention.rows.mix.weight.any().item() != passes_on


def test_logits_are_the_head_of_the_embedding():
    net = LSNet(DEFAULT, 5).eval()
    images = torch.randn(2, 3, 64, 64)
    torch.testing.assert_close(net(images), net.embed(images) @ net.head.weight.T + net.head.bias)


def test_opacus_gives_each_example_the_gradient_it_has_alone():
    net = LSNet(DEFAULT, 3, drop_path=0)
    assert ModuleValidator.validate(net) == []
    images, targets = torch.randn(3, 3, 64, 64), torch.arange(3)
    alone = torch.autograd.grad(class_anchor_loss(net(images[1:2]), targets[1:2], 10, 0.1), list(net.parameters()))

    class_anchor_loss(GradSampleModule(net)(images.requires_grad_()), targets, 10, 0.1).backward()

    for parameter, expected in zip(net.parameters(), alone, strict=True):
        torch.testing.assert_close(parameter.grad_sample[1], expected, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("batch_norm", [True, False])
def test_attention_follows_its_definition(batch_norm):
    attention = Attention(8, (4, 4), batch_norm)
    maps = torch.randn(5, 8, 4, 4)
    channels, rows, columns = (maps.amax(axes) + maps.mean(axes) for axes in ((2, 3), (1, 3), (1, 2)))
    gates = [attention.channel_norm(channels).sigmoid(), attention.rows(rows), attention.columns(columns)]

    torch.testing.assert_close(attention(maps), maps * sum(gates)[:, :, None, None])
    assert all(gate.std(0).min() > 1e-3 for gate in gates), "a gate ignores its input"


def test_drop_path_skips_whole_examples_and_keeps_the_mean():
    block = Block(8, (4, 4), batch_norm=False, drop_path=0.25)
    maps = torch.randn(2000, 8, 4, 4)
    trained, evaluated = block(maps) - maps, block.eval()(maps) - maps
    kept = trained.flatten(1).any(1)
    assert kept.float().mean().item() == pytest.approx(0.75, abs=0.03)
    torch.testing.assert_close(trained[kept], evaluated[kept] / 0.75)


def test_batch_norm_trains_on_a_batch_of_one():
    net = LSNet(SMALL["batch"], 3)
    net(torch.randn(1, 3, 64, 64)).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in net.parameters())


def test_learns_the_period_of_pulses_in_noise():
    def examples(count):
        targets = torch.randint(3, (count,))
        cycles = torch.arange(64) / (4 * 2 ** targets[:, None]) + torch.rand(count, 1)
        return torch.randn(count, 3, 64, 64) + torch.sin(2 * torch.pi * cycles).sign()[:, None, None, :], targets

    net = LSNet(SMALL["group"], 3)
    optimizer = torch.optim.AdamW(net.parameters(), lr=3e-3)
    for _ in range(50):
        images, targets = examples(16)
        optimizer.zero_grad()
        class_anchor_loss(net(images), targets, 10, 0.1).backward()
        optimizer.step()

    images, targets = examples(100)
    assert (net.eval()(images).argmax(1) == targets).float().mean() >= 0.95


@pytest.mark.parametrize("norm", SMALL)
def test_weights_survive_export_and_load(norm):
    source, target = LSNet(SMALL[norm], 3), LSNet(SMALL[norm], 3)
    images = torch.randn(4, 3, 64, 64)
    source(images)  # moves the running statistics
    weights = export_weights(source)

    load_weights(target, weights)

    assert all(array.dtype == np.float32 and array.flags.c_contiguous for array in weights.values())
    assert torch.equal(target.eval()(images), source.eval()(images))
    weights["head.bias"] += 1
    assert not source.head.bias.any() and not target.head.bias.any(), "the arrays are not copies"


@pytest.mark.parametrize("change", [{"head.bias": None}, {"head.bias": np.zeros(1)}, {"extra": np.zeros(1)}])
def test_load_refuses_other_weights_and_changes_nothing(change):
    net = LSNet(SMALL["group"], 3)
    before = export_weights(net)
    weights = export_weights(LSNet(SMALL["group"], 3)) | change

    with pytest.raises(ValueError, match=next(iter(change))):
        load_weights(net, {name: array for name, array in weights.items() if array is not None})

    np.testing.assert_equal(export_weights(net), before)


@pytest.mark.parametrize(("classes", "drop_path", "message"), [(0, 0.1, "class"), (3, 1, "drop_path")])
def test_refuses_impossible_settings(classes, drop_path, message):
    with pytest.raises(ValueError, match=message):
        LSNet(DEFAULT, classes, drop_path)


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
