"""`streampca demo`: a made-up spectral cube through `configs/demo.yaml`."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import scipy.ndimage
import xarray as xr

from streampca.errors import FileError
from streampca.io.open import open as open_data
from streampca.io.write import write
from streampca.jobs.run import run

MATERIALS, PEAKS = 6, 5


def scene(side: int = 256, bands: int = 160) -> tuple[xr.DataArray, xr.DataArray]:
    """Patches of a few materials, each with its spectrum: without noise, and with."""
    rng = np.random.default_rng(0)
    wavelength = np.linspace(400, 2400, bands)
    centres = rng.uniform(400, 2400, (MATERIALS, PEAKS, 1))
    widths = rng.uniform(40, 300, (MATERIALS, PEAKS, 1))
    heights = rng.uniform(5, 30, (MATERIALS, PEAKS, 1))
    spectra = 20 + (heights * np.exp(-(((wavelength - centres) / widths) ** 2))).sum(axis=1)

    fields = scipy.ndimage.gaussian_filter(
        rng.standard_normal((side, side, MATERIALS)), (12, 12, 0)
    )
    shares = np.exp(5 * fields / fields.std())
    values = (shares / shares.sum(axis=-1, keepdims=True) @ spectra).astype(np.float32)
    clean = xr.DataArray(
        values, {"band": ("band", wavelength, {"units": "nm"})}, ("y", "x", "band"), "radiance"
    )
    noise = rng.standard_normal(values.shape, np.float32)
    noise *= rng.uniform(1, 6, bands).astype(np.float32)
    return clean, clean + noise


def demo(folder: Path) -> str:
    # A wheel carries the job beside this file; a checkout has it in configs/.
    here = Path(__file__).parent
    places = here / "demo.yaml", here.parents[1] / "configs/demo.yaml"
    text = next(place for place in places if place.exists()).read_text()
    job = folder / "demo.yaml"
    if folder.exists() and any(folder.iterdir()) and not (job.exists() and job.read_text() == text):
        raise FileError(f"{folder} holds files that the demo did not make. Name another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    job.write_text(text)
    clean, noisy = scene()
    write(noisy, folder / "cube.zarr", overwrite=True)
    outcome = run(job, overwrite=True)
    before, after = (
        float(np.sqrt(((x - clean) ** 2).mean()))
        for x in (noisy, open_data(folder / "out/clean.zarr"))
    )
    return (
        f"Made a noisy cube of {' × '.join(map(str, clean.shape))} values that mixes {MATERIALS} "
        f"materials, and ran {job}.\n\n{outcome}\n\n"
        f"Denoising cut the error from {before:.2f} to {after:.2f} (root mean square).\n"
        f"Open {folder / 'out/report.html'} for the pictures."
    )
