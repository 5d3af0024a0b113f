import numpy as np

from rfwarden.federated.robust import capped, sizes

CLAIMS = np.array([[10, 0, 5], [20, 0, 0], [10**6, 0, 10**6]])


def test_a_claim_is_cut_to_four_times_the_median_among_holders():
    assert capped(CLAIMS).tolist() == [[10, 0, 5], [20, 0, 0], [80, 0, 20]]


def test_a_total_is_cut_again():
    assert sizes(CLAIMS).tolist() == [15, 20, 80]
    assert sizes(CLAIMS, 2).tolist() == [15, 20, 40]
