import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import kendalltau

from reinstate._stats.kendall import kendall_tau, permutation_thresholds, permuted_tau, resampled_tau


def reference(values, position):
    return np.nan_to_num(kendalltau(values, position).statistic)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 6)), min_size=2, max_size=30))
def test_tau_agrees_with_scipy_with_ties_on_both_sides(points):
    values, position = np.array(points).T
    assert kendall_tau(values[None], position)[0] == pytest.approx(reference(values, position), abs=1e-12)


def test_permuted_and_resampled_tau_agree_with_scipy_across_blocks():
    rng = np.random.default_rng(0)
    position = np.arange(300) // 2
    values = np.round(rng.normal(size=(3, 300)) + position / 100, 1)
    orders = rng.permuted(np.tile(position, (4, 1)), axis=1)
    counts = rng.multinomial(300, np.full(300, 1 / 300), 4)
    permuted = [[reference(head, order) for order in orders] for head in values]
    resampled = [[reference(head.repeat(count), position.repeat(count)) for count in counts] for head in values]
    np.testing.assert_allclose(permuted_tau(values, orders), permuted, atol=1e-12)
    np.testing.assert_allclose(resampled_tau(values, position, counts), resampled, atol=1e-12)


def test_values_that_are_not_finite_are_refused():
    with pytest.raises(ValueError, match="finite"):
        kendall_tau(np.array([[0.0, np.nan, 1.0]]), np.arange(3))


@pytest.mark.parametrize("segments", [451, 480, 1400])
@pytest.mark.parametrize("tied_positions", [1, 3])
def test_long_documents_agree_with_scipy(segments, tied_positions):
    rng = np.random.default_rng(segments)
    position = rng.permutation(segments) // tied_positions
    noise = rng.normal(size=(2, segments)) + position / segments
    values = np.stack([noise[0], noise[1].round(1), noise[1] > 1, np.zeros(segments), -position])
    counts = rng.multinomial(segments, np.full(segments, 1 / segments), 3)
    resampled = [[reference(head.repeat(count), position.repeat(count)) for count in counts] for head in values]
    np.testing.assert_allclose(resampled_tau(values, position, counts), resampled, atol=1e-12)
    np.testing.assert_allclose(kendall_tau(values, position), [reference(v, position) for v in values], atol=1e-12)


@pytest.mark.parametrize("lengths", [(40, 60), (460,), (470, 12, 520)])
def test_thresholds_are_those_of_counting_every_permutation(lengths):
    rng = np.random.default_rng(0)
    values = [rng.normal(size=(4, 6, length)) for length in lengths]
    for tests in values:  # continuous heads, tied ones, constant ones, and ones that are constant but for outliers
        tests[1], tests[2], tests[3, :, 3:] = tests[1].round(), 0, 0
    orders = [rng.permuted(np.tile(np.arange(length), (200, 1)), axis=1) for length in lengths]
    tau = np.mean([[permuted_tau(heads, o) for heads in v] for v, o in zip(values, orders, strict=True)], axis=0)
    for rank in (1, 10):
        expected = np.sort(tau.max(axis=1))[:, -rank]
        np.testing.assert_allclose(permutation_thresholds(values, orders, rank), expected, rtol=0, atol=1e-14)
