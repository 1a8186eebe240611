import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from lesion.data.kinship import components

RANDOM = np.random.default_rng(0)
CHAIN = RANDOM.permutation(500)


@pytest.mark.parametrize(
    "pairs", [np.stack([CHAIN[1:], CHAIN[:-1]]), *(RANDOM.integers(500, size=(2, n)) for n in (0, 1, 100, 250, 900))]
)
def test_components_are_numbered_as_scipy_does(pairs):
    graph = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (500, 500))
    assert components(500, [pairs]).tolist() == connected_components(graph, directed=False)[1].tolist()
