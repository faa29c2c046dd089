"""Denoising, gap filling and alarms under real kinds of noise, beside each field's own method."""

import timeit

import numpy as np
from scipy.ndimage import gaussian_filter

from tests.benchmarks import inputs, noises
from tests.benchmarks.harness import row, streampca
from tests.benchmarks.uses import best_truncation


def _mse(values, clean):
    return np.mean((values - clean) ** 2)


def _geometric_mean(values):
    return np.exp(np.mean(np.log(values), axis=0))


def _cubes(bench):
    cubes = {"indian_pines": inputs.indian_pines(), "a cube of minerals": _minerals()}
    cubes |= {path: np.load(path) for path in bench.arguments.spectra}
    return {name: cube / cube.max() for name, cube in cubes.items()}


def _minerals():
    """Twelve materials with absorption bands, in patches of many sizes."""
    rng, bands = np.random.default_rng(1), np.linspace(0, 1, 120)
    centres, widths = rng.random((12, 5, 1)), rng.uniform(0.01, 0.15, (12, 5, 1))
    spectra = np.exp(
        -(rng.random((12, 5, 1)) * np.exp(-(((bands - centres) / widths) ** 2))).sum(1)
    )
    fields = [size * gaussian_filter(rng.normal(size=(128, 160)), size) for size in range(1, 13)]
    shares = np.exp(6 * np.stack(fields, axis=-1))
    return shares / shares.sum(axis=-1, keepdims=True) @ spectra


def kinds_of_noise(bench):
    spca = streampca()
    for name, clean in _cubes(bench).items():
        for varied in False, True:
            title, found, m = name + ", varied" * varied, {}, clean.shape[-1]
            for kind, noisy in noises.kinds(clean, varied):
                base = best_truncation(noisy.reshape(-1, m), clean.reshape(-1, m))
                model = spca.fit(noisy, "auto", scale="noise")
                found[kind] = [_mse(model.denoise(noisy, s), clean) / base for s in (None, (0, 1))]
                row(title, kind, "default {:.2f} | smooth {:.2f}".format(*found[kind]))
            errors = np.array(list(found.values()))
            default, smooth = _geometric_mean(errors)
            bench.target(f"{title}: the worst kind", errors.max(), "≤", 1)
            bench.target(f"{title}: geometric mean", default, "≤", 0.65)
            bench.target(f"{title}: geometric mean with smooth", smooth, "≤", 0.5)
            bench.target(
                f"{title}: smooth over default", (errors[:, 1] / errors[:, 0]).max(), "≤", 1
            )
    _times(bench, spca)


def _times(bench, spca):
    clean = inputs.indian_pines() / inputs.indian_pines().max()
    white = clean + 0.05 * noises.gaussian(np.random.default_rng(0), clean.shape)
    seconds = {
        kind: min(timeit.repeat(lambda x=noisy: spca.denoise(x), number=1, repeat=5))
        for kind, noisy in [("white", white), *noises.kinds(clean)]
    }
    row("seconds to fit and denoise", *(f"{kind} {x:.2f}" for kind, x in seconds.items()))
    bench.target(
        "the hardest kind: time over white's", max(seconds.values()) / seconds["white"], "≤", 5
    )


def keenan_kotula(counts, clean):
    """The least mean squared error of PCA weighted for counts (Keenan and Kotula 2004)."""
    size = np.sqrt(np.outer(counts.mean(axis=1), counts.mean(axis=0)))
    scaled = np.divide(counts, size, out=np.zeros_like(size), where=size > 0)
    left, singular, right = np.linalg.svd(scaled, full_matrices=False)
    estimate, errors = np.zeros_like(size), []
    for k in range(40):
        estimate += np.outer(left[:, k] * singular[k], right[k]) * size
        errors.append(_mse(estimate, clean))
    return min(errors)


def counts(bench):
    spca = streampca()
    for name, cube in _cubes(bench).items():
        for mean in 0.1, 1, 10, 100:
            clean = (cube.clip(0) * mean / cube.mean()).reshape(-1, cube.shape[-1])
            noisy = np.random.default_rng(0).poisson(clean)
            ours = spca.denoise(noisy.reshape(cube.shape)).reshape(clean.shape)
            relative, total = (
                _mse(ours, clean) / keenan_kotula(noisy, clean),
                ours.sum() / noisy.sum(),
            )
            row(
                name,
                f"{mean} counts",
                f"{relative:.2f}",
                f"total {total:.4f}",
                f"least {ours.min():.2g}",
            )
            bench.target(
                f"{name} at {mean} counts: error over Keenan and Kotula's", relative, "≤", 1
            )


def diffusion_phantom(shape=(40, 40, 24), directions=64):
    """Curved fibres, grey matter and fluid, under a noise that grows towards the middle."""
    rng = np.random.default_rng(0)
    gradients = rng.normal(size=(directions, 3))
    gradients /= np.linalg.norm(gradients, axis=1, keepdims=True)
    strength = np.where(np.arange(directions) < 4, 0, np.where(np.arange(directions) % 2, 1, 2))
    place = np.stack(np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij"), axis=-1)
    radius = np.linalg.norm(place, axis=-1, keepdims=True)
    fibres = gaussian_filter(rng.normal(size=(*shape, 3)), (5, 5, 5, 0))
    fibres /= np.linalg.norm(fibres, axis=-1, keepdims=True)
    white = 0.3 + 1.4 * (fibres @ gradients.T) ** 2
    diffusivity = np.where(radius < 0.25, 3.0, np.where(radius < 0.8, white, 0.8))
    clean = np.where(radius < 0.25, 1.4, 1.0) * np.exp(-strength * diffusivity)
    return clean, clean + (0.02 + 0.08 * np.exp(-2 * radius**2)) * rng.normal(size=clean.shape)


def diffusion(bench):
    from dipy.denoise.localpca import mppca

    spca, (clean, noisy) = streampca(), diffusion_phantom()
    peer = _mse(mppca(noisy, patch_radius=2), clean)
    default, smooth = (_mse(spca.denoise(noisy, smooth=s), clean) / peer for s in (None, (0, 1, 2)))
    row("a diffusion phantom, error over mppca's", f"default {default:.2f}", f"smooth {smooth:.2f}")
    bench.target("a diffusion phantom with smooth: error over mppca's", smooth, "≤", 1)


def dineof(gappy, clean):
    """The least RMS error of DINEOF (Beckers and Rixen 2003), which adds a component at a time."""
    gaps, means = np.isnan(gappy), np.nanmean(gappy, axis=0)
    filled, errors = np.where(gaps, 0, gappy - means), []
    settled = 1e-3 * filled[~gaps].std()
    while len(errors) < min(np.argmin(errors or [0]) + 6, 40):
        for _ in range(100):
            vectors = np.linalg.eigh(filled @ filled.T)[1][:, -len(errors) - 1 :]
            estimate = vectors @ (vectors.T @ filled)
            change, filled = (
                np.sqrt(_mse(estimate[gaps], filled[gaps])),
                np.where(gaps, estimate, filled),
            )
            if change < settled:
                break
        errors.append(np.sqrt(_mse((filled + means)[gaps], clean[gaps])))
    return min(errors)


def gaps(bench):
    spca, found = streampca(), []
    for name, field in {"ostia_monthly": inputs.ostia(), "A1B": inputs.north_america()}.items():
        for share in 0.4, 0.7:
            gappy = np.where(noises.clouds(field.shape, share), np.nan, field).reshape(
                len(field), -1
            )
            seen = ~np.isnan(gappy).all(axis=0)
            gappy, clean = gappy[:, seen].astype(float), field.reshape(len(field), -1)[:, seen]
            hidden, began = np.isnan(gappy), timeit.default_timer()
            error = np.sqrt(_mse(spca.fill(gappy)[hidden], clean[hidden]))
            between = timeit.default_timer()
            found.append(error / dineof(gappy, clean))
            seconds = f"{between - began:.1f} s, DINEOF {timeit.default_timer() - between:.1f} s"
            row(
                name,
                f"{share:.0%} clouds",
                f"{error:.3f} K",
                f"{found[-1]:.2f} of DINEOF's",
                seconds,
            )
    bench.target(
        "clouds: RMS error over DINEOF's, geometric mean", _geometric_mean(found), "≤", 0.9
    )
    bench.target("clouds: RMS error over DINEOF's, the worst", max(found), "≤", 1)


def alarm_rate(n, m, k, fits=12, spectrum=None):
    """The share of new Gaussian samples that raise an alarm at 99%, over several fits."""
    spca, rng, rates = streampca(), np.random.default_rng(0), []
    for _ in range(fits):
        mixing = rng.standard_normal((3, m))
        noise = 0.5 if spectrum is None else np.arange(1, m + 1) ** -spectrum
        values = rng.standard_normal((n + 4000, 3)) @ mixing + noise * rng.standard_normal(
            (n + 4000, m)
        )
        rates.append(float(spca.fit(values[:n], k).outliers(values[n:]).alarm.mean()))
    return np.mean(rates)


def alarms(bench):
    found = []
    for n, m in (200, 50), (300, 200), (1000, 100), (5000, 100):
        for spectrum in None, 0.5, 1.5:
            counts = (1, 3, 10, m // 2, m - 5, m - 1, m, 0.99)
            found.append([100 * alarm_rate(n, m, k, spectrum=spectrum) for k in counts])
            row(f"{n:,} × {m}", f"noise i^-{spectrum or 0}", *(f"{x:.2f}%" for x in found[-1]))
    bench.target("alarms at 99%: the least percentage", np.min(found), "≥", 0.5)
    bench.target("alarms at 99%: the greatest percentage", np.max(found), "≤", 2)
