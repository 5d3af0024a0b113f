import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from private_fleet import SETTINGS
from stub_fleet import plan_for

from rfwarden.core.errors import InputError
from rfwarden.federated.messages import Task
from rfwarden.model.file import open_model
from rfwarden.privacy.accountant import (
    budget,
    epsilon_of,
    fewest_units,
    group_epsilon,
    group_note,
    require_enough,
    shares,
    step_share,
)
from rfwarden.privacy.mechanisms import LENGTHS, RADIUS


@pytest.mark.parametrize("epsilon", [0.01, 0.1, 1, 3, 20])
def test_the_budget_agrees_with_opacus(epsilon):
    from opacus.accountants.analysis.gdp import delta_eps_mu, eps_from_mu

    mu = math.sqrt(budget(epsilon))
    assert eps_from_mu(mu=mu, delta=1e-5) == pytest.approx(epsilon, rel=1e-6)
    assert delta_eps_mu(eps=epsilon, mu=mu) == pytest.approx(1e-5, rel=1e-6)


@pytest.mark.parametrize("epsilon", [0.01, 0.1, 1, 3, 100])
def test_the_budget_agrees_with_dp_accounting_and_converts_back(epsilon):
    from dp_accounting import get_epsilon_gaussian

    assert get_epsilon_gaussian(budget(epsilon) ** -0.5, 1e-5) == pytest.approx(epsilon, rel=1e-6)
    assert epsilon_of(budget(epsilon)) == pytest.approx(epsilon, rel=1e-8)


@pytest.mark.parametrize(("epsilon", "units"), [(0.1, 100), (1, 1), (1, 2), (1, 10), (3, 10)])
def test_a_group_agrees_with_dp_accounting_for_that_many_times_the_sensitivity(epsilon, units):
    from dp_accounting import get_epsilon_gaussian, get_sigma_gaussian

    sigma = get_sigma_gaussian(epsilon, 1e-5)
    assert group_epsilon(epsilon, units) == pytest.approx(get_epsilon_gaussian(sigma / units, 1e-5), rel=1e-6)


def test_the_note_on_units_gives_the_figures_for_groups():
    assert group_note(1, 0.5).endswith(
        "each 0.5 s alone: an emitter that is heard in 10 units has epsilon 14.4, and in 100 units 472.7"
    )


def test_next_to_no_cost_is_an_epsilon_of_zero():
    assert epsilon_of(0) == epsilon_of(1e-12) == 0


@pytest.mark.parametrize("epsilon", [0, -1, 0.009, 101, math.inf, math.nan])
def test_an_epsilon_out_of_range_is_refused(epsilon):
    with pytest.raises(InputError, match=r"--epsilon: cannot be .* 0\.01 to 100"):
        budget(epsilon)


MANUAL = (Path(__file__).parents[2] / "docs/privacy.md").read_text()


@pytest.mark.parametrize(("rounds", "steps"), [(1, None), (20, None), (7, 3)])
def test_the_shares_are_the_manuals_and_add_up_to_the_budget(rounds, steps):
    settings = SETTINGS.changed(training={"rounds": rounds, "local_steps": steps})

    def share(task, number):
        return shares(replace(plan_for("a", number), task=task), settings)

    opening = [share(task, 0) for task in (Task.STATISTICS, Task.SPREADS)]
    training = [share(Task.TRAIN, number) for number in range(rounds)]
    closing = [share(task, rounds)[0] for task in (Task.STATISTICS, Task.SPREADS, Task.SCORES)]
    found = [*(cost for cost, _ in opening), sum(cost for cost, _ in training), *closing]
    assert found == pytest.approx([int(each) / 100 for each in re.findall(r"\| (\d+)% \|", MANUAL)])
    assert sum(found) == pytest.approx(1)
    assert [reserve for _, reserve in opening + training] == pytest.approx([sum(closing)] * (2 + rounds))
    assert step_share(settings) * (steps or 1) == pytest.approx(training[0][0])


def test_the_manuals_table_of_needed_recordings_is_right():
    rows = re.findall(r"^\| ([\d.]+) \| ([\d.]+) \| ([\d,]+) \| ([\d,]+) \|$", MANUAL, re.MULTILINE)
    assert rows == [
        (f"{each:g}", f"{budget(each) ** 0.5:.3f}", f"{fewest_units(each, 1):,}", f"{fewest_units(each, 10):,}")
        for each in (0.1, 1, 3)
    ]


@pytest.mark.parametrize(("epsilon", "sensors"), [(0.1, 1), (1, 1), (3, 10)])
def test_with_the_least_data_the_noise_in_a_classs_mean_is_one_spread_long(epsilon, sensors):
    share, _ = shares(replace(plan_for("a", 1), task=Task.STATISTICS), SETTINGS)
    shape = 100, sensors, open_model("drones").manifest.front_end.feature_count
    noise = np.random.default_rng(0).normal(0, (share * budget(epsilon)) ** -0.5, shape).sum(axis=1)
    spreads = np.linalg.norm(noise, axis=1) * RADIUS / LENGTHS["signature"] / fewest_units(epsilon, sensors)
    assert spreads.mean() == pytest.approx(1, abs=0.02)


def test_the_manuals_table_of_groups_is_right():
    for epsilon in (0.1, 1, 3):
        figures = " | ".join(f"{group_epsilon(epsilon, units):,.1f}" for units in (2, 10, 100))
        assert f"| {epsilon:g} | {figures} |" in MANUAL


def test_each_label_needs_enough_units_with_five_sixths_of_their_budget_left():
    units = [("ab", 0)] * 111 + [("a", 0)] + [("b", 0.17 * budget(3))] * 5
    require_enough(Path("data"), "ab", [*units, ("b", 0.16 * budget(3))], 3, 1)
    with pytest.raises(InputError, match=r"about 112 recordings .* 'b' has 111, beside 5 whose budget is spent"):
        require_enough(Path("data"), "ab", units, 3, 1)
