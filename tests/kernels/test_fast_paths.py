"""Each fast loop against the plain way to say the same."""

from itertools import product

import numpy as np
import pytest
import scipy.fft

import streampca as spca
from streampca.kernels import buffers, smoothing
from tests.support import low_rank


def filtered_plainly(noisy):
    size = smoothing.window(noisy.ndim)
    padded, guide = (
        np.pad(noisy, [(size, size + -n % size) for n in noisy.shape], "symmetric"),
        None,
    )
    for _ in range(2):
        total, weights = np.zeros_like(padded), np.full_like(padded, 1e-30)
        for corner in product(*(range(0, n - size, max(size // 8, 2)) for n in padded.shape)):
            box = tuple(slice(at, at + size) for at in corner)
            spectrum = scipy.fft.dctn(padded[box], norm="ortho")
            gains = 1.0 * (abs(spectrum) > 2.7)
            if guide is not None:
                gains = 1 - 1 / (1 + scipy.fft.dctn(guide[box], norm="ortho") ** 2)
            weight = 1 / max((gains**2).sum(), 1)
            total[box] += weight * scipy.fft.idctn(gains * spectrum, norm="ortho")
            weights[box] += weight
        guide = total / weights
    return guide[tuple(slice(size, size + n) for n in noisy.shape)]


def among_alike_plainly(noisy, guide):
    result, (y, x) = np.empty_like(guide), np.indices(guide.shape[:2])
    for at in np.ndindex(y.shape):
        near = (y - at[0]) ** 2 + (x - at[1]) ** 2 <= 26
        alike = np.exp(-((guide[near] - guide[at]) ** 2).sum(axis=1) / max(guide.shape[2] / 3, 1))
        result[at] = 0.3 * guide[at] + 0.7 * (alike @ noisy[near] + 4 * guide[at]) / (
            alike.sum() + 4
        )
    return result


@pytest.mark.parametrize("shape", [(5, 2), (4000, 3), (37, 50, 4), (9, 6, 11, 2)])
def test_smoothing_equals_a_loop_over_windows(shape):
    rng = np.random.default_rng(0)
    scores = rng.standard_normal(shape) + rng.standard_normal(shape).cumsum(axis=0) / 2
    expected = np.stack([filtered_plainly(scores[..., i]) for i in range(shape[-1])], axis=-1)
    if images := len(shape) == 3:
        expected = among_alike_plainly(scores, expected)
    found = smoothing.smooth(3 * scores, tuple(range(len(shape) - 1)), 3.0)
    np.testing.assert_allclose(found / 3, expected, atol=0.03 if images else 1e-10)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(3, 4), (9001, 3), (777, 50), (20, 1500)])
def test_row_operations_equal_broadcasting(shape, order):
    rng = np.random.default_rng(0)
    values, row = np.asarray(rng.integers(0, 999, shape), ">u2", order), rng.random(shape[1])
    before = np.getbufsize()
    found = buffers.each_row(np.subtract, values, row, np.empty(shape, order=order))
    assert np.array_equal(found, values - row) and np.getbufsize() == before
    found[:, row < 0.5] = np.nan
    assert np.array_equal(buffers.zeroed(found, row >= 0.5, found.copy()), np.nan_to_num(found))


@pytest.mark.parametrize("order", "CF")
def test_wide_samples_go_strip_by_strip(order):
    values = np.asarray(low_rank(40, 70_000) + 1e6, order=order)
    values[:, ::7] = np.nan
    model, kept = spca.fit(values, 3), np.arange(70_000) % 7 > 0
    mean, vectors = model.mean.values[kept], model.components.values[:, kept]
    scores = (values[:, kept] - mean) @ vectors.T
    np.testing.assert_allclose(model.transform(values), scores, atol=1e-6)
    np.testing.assert_allclose(model.denoise(values)[:, kept], scores @ vectors + mean, 1e-13)
