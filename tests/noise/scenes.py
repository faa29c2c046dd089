"""Seeded data whose clean version is known."""

import numpy as np
from scipy.ndimage import gaussian_filter


def mse(values, clean):
    return float(np.nanmean((np.asarray(values) - clean) ** 2))


def mixed_cube(shape=(64, 72, 48), seed=0):
    """Five materials with smooth spectra, in smooth patches. Its maximum is 1."""
    rng = np.random.default_rng(seed)
    shares = np.exp(30 * gaussian_filter(rng.normal(size=(*shape[:2], 5)), (4, 4, 0)))
    spectra = 0.6 + gaussian_filter(rng.normal(size=(5, shape[2])), (0, 3))
    cube = shares / shares.sum(axis=-1, keepdims=True) @ np.abs(spectra)
    return cube / cube.max()


def any_data(seed):
    """Clean and noisy: 3 to 300 features of an image or a table, under any noise or none."""
    rng = np.random.default_rng(seed)
    m = round(np.exp(rng.uniform(np.log(3), np.log(300))))
    shape = (
        tuple(rng.integers(24, 64, 2).tolist())
        if rng.random() < 0.5
        else (int(rng.choice([200, 700, 3000])),)
    )
    rank = rng.integers(1, max(min(m // 2, 12), 1) + 1)
    kind = rng.choice(["low rank", "smooth scores", "smooth spectra", "smooth all over"])
    along_samples = rng.uniform(1.5, 6) if kind in ("smooth scores", "smooth all over") else 0
    along_features = rng.uniform(2, 6) if kind in ("smooth spectra", "smooth all over") else 0
    blur = (along_samples,) * len(shape)
    if along_features:
        clean = gaussian_filter(rng.normal(size=(*shape, m)), (*blur, along_features))
    else:
        scores = gaussian_filter(rng.normal(size=(*shape, rank)), (*blur, 0))
        clean = scores * rng.uniform(0.5, 1) ** np.arange(rank) @ rng.normal(size=(rank, m))
    clean /= clean.std()
    own = rng.integers(0, min(m // 3, 3) + 1)
    places = np.arange(m - own, m) if along_features else rng.choice(m, own, replace=False)
    clean[..., places] = rng.normal(size=(*shape, own)) * np.exp(rng.uniform(-1, 2, own))
    noise = rng.choice([0, 0.001, 0.01, 0.05, 0.2, 1, 3])
    about = f"{shape} × {m}, {kind} ({along_features:.1f}), rank {rank}, {own} own, noise {noise}"
    return clean + 10, clean + 10 + rng.normal(0, noise, clean.shape), about


def harm(clean, noisy, denoised):
    """The error over what is allowed: 1.05 times the input's, or 1% of the signal's deviation."""
    deviation = np.std(clean - clean.mean(axis=tuple(range(clean.ndim - 1))))
    return np.sqrt(mse(denoised, clean)) / max(1.05 * np.sqrt(mse(noisy, clean)), 0.01 * deviation)
