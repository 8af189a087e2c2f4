"""The factored graph against the whole matrix of links, built pair by pair."""

import numpy as np
import pytest
from scipy import sparse

from reinstate._stats.dependence import Dependence


@pytest.mark.parametrize("seed", range(18))
def test_links_variance_and_freedom_are_those_of_the_whole_matrix(seed):
    rng = np.random.default_rng(seed)
    items, segments, words = rng.choice([1, 7, 60, 600]), 1 + seed % 3, rng.choice([30, 3000])
    drawn = rng.integers(items, size=items)  # so that some items repeat
    start, length = rng.integers(words, size=(items, segments))[drawn], rng.integers(1, 20, (items, segments))[drawn]
    document, groups = rng.integers(2, size=items), list(rng.integers(9, size=(seed // 6, items)))
    begins_before_end = start[:, None, :, None] < (start + length)[None, :, None, :]
    links = (begins_before_end & begins_before_end.transpose(1, 0, 3, 2)).any(axis=(2, 3))
    links &= document[:, None] == document
    for labels in groups:
        links |= labels[:, None] == labels

    whole = Dependence.of_segments(start, length, document, groups)
    for rows in (np.arange(items), np.arange(0, items, 2)):
        found, matrix = whole.subset(rows), links[rows][:, rows]
        np.testing.assert_array_equal(found.links.toarray(), matrix)
        expected = Dependence(sparse.csr_array(matrix))
        residuals = matrix @ rng.normal(size=(len(rows), 2))
        residuals -= residuals.mean(axis=0)
        np.testing.assert_allclose(found.design_effect(residuals), expected.design_effect(residuals))
        assert found.freedom == pytest.approx(expected.freedom)
