"""Kinds of noise that instruments make, for cubes (y, x, band) with a maximum of 1."""

import numpy as np
from scipy.ndimage import gaussian_filter


def gaussian(rng, shape, image_blur=0.0, band_blur=0.0):
    """With a deviation of 1."""
    field = gaussian_filter(rng.standard_normal(shape), (image_blur, image_blur, band_blur))
    return field / field.std()


def ramp(shape, axis, low, high):
    return np.linspace(low, high, shape[axis]).reshape([-1 if a == axis else 1 for a in range(3)])


def stripes(rng, shape, axis, size, share):
    """An offset for each line along `axis`, in a `share` of the bands."""
    lines = [shape[a] if a in (axis, 2) else 1 for a in range(3)]
    return rng.normal(0, size, lines) * (rng.random(shape[2]) < share)


def spikes(rng, shape, share, width=1):
    peaks = np.where(rng.random(shape) < share, rng.uniform(1, 20, shape), 0)
    return sum(np.roll(peaks, step, axis=2) / (1 + step) for step in range(width))


def salt_and_pepper(rng, values, share):
    return np.where(rng.random(values.shape) < share, rng.integers(0, 2, values.shape), values)


def kinds(clean, varied=False, seed=0):
    """Each kind by name. `varied` gives other widths, directions and strengths."""
    rng, shape = np.random.default_rng(seed), clean.shape
    size, axis = (0.03, 0) if varied else (0.05, 1)
    narrow, wide, image = (0.7, 1.4, 1.1) if varied else (0.5, 1, 0.8)
    low, high = (0.02, 0.1) if varied else (0.01, 0.2)
    offsets, striped = (0.04, 0.6) if varied else (0.08, 0.3)
    rays, width, dead = (0.001, 3, 0.02) if varied else (0.0002, 1, 0.05)

    def white():
        return clean + size * gaussian(rng, shape)

    yield "a narrow blur along the bands", clean + size * gaussian(rng, shape, band_blur=narrow)
    yield "a wide blur along the bands", clean + size * gaussian(rng, shape, band_blur=wide)
    yield "a blur over the image", clean + size * gaussian(rng, shape, image_blur=image)
    yield "rising across the image", clean + ramp(shape, axis, low, high) * gaussian(rng, shape)
    yield "stripes", white() + stripes(rng, shape, axis, offsets, striped)
    yield "spikes", white() + spikes(rng, shape, rays, width)
    yield "salt and pepper", salt_and_pepper(rng, white(), dead)
    everything = clean + ramp(shape, axis, low, high) * gaussian(rng, shape, image, narrow)
    everything += stripes(rng, shape, axis, offsets, striped) + spikes(rng, shape, rays, width)
    yield "all at once", salt_and_pepper(rng, everything, dead)


def clouds(shape, share, seed=0):
    """Where clouds hide a `share` of a field (time, y, x)."""
    cover = gaussian_filter(np.random.default_rng(seed).normal(size=shape), (0, 4, 6))
    return cover < np.quantile(cover, share)
