"""Two hundred of the random graphs; `make test-random` checks 10,000."""

import pytest
import random_graphs

BATCH = 20


@pytest.mark.parametrize("seed", [405, 1349, 4162, 4520, 21346])
def test_seeds_that_have_failed(seed):
    assert random_graphs.check(seed)


@pytest.mark.parametrize("first", range(0, 200, BATCH))
def test_random_graphs(first):
    results = []
    for seed in range(first, first + BATCH):
        print("seed", seed)
        results.append(random_graphs.check(seed))
    assert sum(bool(result and result.report["fusions"]) for result in results) >= BATCH // 2
