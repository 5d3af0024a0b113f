import math

import pytest

from rfwarden.core.errors import InputError
from rfwarden.privacy.accountant import budget, epsilon_of, group_epsilon, group_note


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
