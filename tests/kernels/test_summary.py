import numpy as np

from streampca.kernels.accumulators import Extremes, Jumps
from streampca.kernels.block_summary import Recipe, summarise
from streampca.kernels.summary import Summary, merge
from tests.support import close, low_rank


def test_joint_moments_are_those_of_two_blocks_side_by_side():
    x, y = low_rank(90, 4), low_rank(90, 3, seed=1)
    both = np.hstack([x, y])
    sums = merge(summarise(both[:20], Recipe()), summarise(both[20:], Recipe())).sums
    close(sums.between(slice(4), slice(4, None)), (x - x.mean(0)).T @ (y - y.mean(0)))
    close(sums.columns(np.arange(4, 7)).scatter / 89, np.cov(y.T))


def test_accumulators_merge_are_cut_and_are_stored_with_the_moments():
    values = low_rank(50, 5)

    def of(block):
        return summarise(block, Recipe(jumps=True)).adding(Extremes.of(block))

    merged = merge(merge(Summary.empty(5), of(values[:7])), of(values[7:]))
    found = Summary.from_arrays(merged.columns(np.array([3, 0])).to_arrays())
    values = values[:, [3, 0]]
    close(found.find(Jumps).jumps, np.square(np.diff(values, axis=0)).sum(axis=0))
    close(found.find(Extremes).extremes, [values.min(axis=0), values.max(axis=0)])
    assert found.coverage.samples == 50
