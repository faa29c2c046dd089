"""Trends, rotation and coupled fields: their speed, and their agreement with eofs and xeofs."""

import warnings

import numpy as np
import pandas as pd
import xarray as xr

from tests.benchmarks import inputs
from tests.benchmarks.harness import GB, row, streampca

SPLIT = {"sample_dims": "time"}
SEASONAL = {"detrend": "time", "center": "time.month"}


def coupled_rows(start, stop, m, dtype):
    """The same scores as `inputs.rows` has, on other patterns and under further noise."""
    noise = np.random.default_rng([1, start]).standard_normal((stop - start, m), np.float32)
    return inputs.rows(start, stop, m, dtype)[:, ::-1] + noise


def _daily(field):
    return field.assign_coords(time=pd.date_range("2000-01-01", periods=len(field)))


def fit(path, options):
    spca = streampca()
    return lambda: spca.fit(_daily(spca.open(path)), 20, **SPLIT, **options).n_components


def mca(x, y):
    spca = streampca()
    return lambda: spca.mca(x, y, 10, **SPLIT).singular_values.values


def xeofs_mca(x, y, options):
    import zarr
    from xeofs.cross import MCA

    def timed():
        arrays = (zarr.open_array(path)[:] for path in (x, y))
        fields = [xr.DataArray(each, dims=("time", "y", "x")) for each in arrays]
        fields = [each.assign_coords({d: each[d] for d in each.dims}) for each in fields]
        return (
            MCA(10, random_state=0, **options).fit(*fields, "time").data["singular_values"].values
        )

    return timed


def speed(bench):
    plain = [inputs.npy(bench.folder, 1460, 360 * 720, rows=x) for x in (inputs.rows, coupled_rows)]
    for chunks in (365, 90, 180), (10, 360, 720):
        x, y = (inputs.as_zarr(p, chunks, (1460, 360, 720), ("time", "y", "x")) for p in plain)
        case = f"1460×360×720 in {chunks}"
        if bench.wants(f"detrend {case}"):
            usual, ours = (bench.time(fit, x, each, repeat=3) for each in ({}, SEASONAL))
            row(case, f"plain fit {usual}", f"detrended anomalies {ours}")
            bench.target(f"{case}: detrended over plain", ours.seconds / usual.seconds, "≤", 1.3)
            bench.target(f"{case}: detrended, peak GB", ours.peak / GB, "≤", 1)
        if bench.wants(f"mca {case}"):
            row(case, f"mca {(ours := bench.time(mca, x, y, repeat=2))}")
            bench.target(f"{case}: mca, peak GB", ours.peak / GB, "≤", 1.5)
            peers = {"by default": {}, "on 40 components": {"n_pca_modes": 40}}
            for name, options in peers.items() if chunks[0] == 365 else ():
                row(
                    case,
                    f"xeofs {name} {(peer := bench.time(xeofs_mca, x, y, options, peer=True))}",
                )
                bench.target(f"mca over xeofs {name}", peer.seconds / ours.seconds, "≥", 3)
                if peer.value is not None:
                    row(case, f"its singular values differ by {_apart(peer.value, ours.value):.1e}")
        bench.done_with(x, y)
    bench.done_with(*plain)


def _apart(found, expected):
    """Relative to the largest value, and whatever each component's sign."""
    found, expected = (np.abs(np.asarray(each, float)) for each in (found, expected))
    return np.nanmax(np.abs(found - expected)) / np.nanmax(expected)


def _detrended(field, area):
    """The variances of a float64 least-squares fit's residuals."""
    time = field[field.dims[0]]
    days = (time - time[0]).values.astype("m8[s]").astype(float) / 86400
    design = np.column_stack([pd.get_dummies(time.dt.month.values), days - days.mean()])
    values = field.values.reshape(len(field), -1)
    kept = ~np.isnan(values[0])
    left = values[:, kept] - design @ np.linalg.lstsq(design, values[:, kept], rcond=None)[0]
    z = left * np.sqrt(area.values.ravel()[kept])
    return np.linalg.svd(z, compute_uv=False)[:6] ** 2 / (len(z) - 1)


def _differences(field):
    import xeofs
    from eofs.standard import Eof

    spca, (time, lat, lon) = streampca(), field.dims
    field = field.astype(float)
    area = (np.cos(np.deg2rad(field[lat].astype(float))).clip(0) + 0 * field[0]).drop_vars(time)
    split, anomalies = {"sample_dims": time}, {"center": f"{time}.month", "detrend": time}
    for solver in "covariance", "gram", "krylov":
        if solver != "covariance" or field[0].size < 3000:
            model = spca.fit(field, 6, area=area, solver=solver, **split, **anomalies)
            yield f"detrended by {solver}", model.explained_variance, _detrended(field, area)
    model, theirs = spca.fit(field, 6, **split), Eof(field.values)
    yield "errors", model.variance_error(), theirs.northTest(6)
    yield "correlations", model.correlations, theirs.eofsAsCorrelation(6)

    def exact(data, k):
        return xeofs.single.EOF(k, solver="full").fit(data, time)

    whole = exact(field, 6)
    for method, power in ("varimax", 1), ("promax", 4):
        ours, theirs = model.rotate(method), xeofs.single.EOFRotator(6, power=power).fit(whole)
        yield f"{method} variances", ours.explained_variance, theirs.explained_variance()
        yield f"{method} components", ours.components, theirs.components().sortby([lat, lon])

    half = field.sizes[lon] // 2
    x, y = field[..., :half], field[..., half:]
    # xeofs truncates by a randomised SVD, which is exact on data of that rank.
    cut = [(eof := exact(each, 8)).inverse_transform(eof.scores()) for each in (x, y)]
    cca = xeofs.cross.CCA(4, n_pca_modes=8, solver="full").fit(*cut, time)
    yield "cca", spca.cca(x, y, 4, n_leading=8, **split).correlations, xr.corr(*cca.scores(), time)
    theirs = xeofs.cross.MCA(4, use_pca=False, solver="full").fit(x[..., ::2], y[..., ::2], time)
    ours = spca.mca(x[..., ::2], y[..., ::2], 4, **split)
    yield "mca", ours.singular_values, theirs.data["singular_values"]
    yield "mca scores", ours.transform(x[..., ::2]), theirs.scores()[0].T


def agreement(bench):
    warnings.simplefilter("ignore")
    paths = [*inputs.real_fields(), *bench.arguments.fields]
    for path, variable in (each.rsplit(":", 1) for each in paths):
        field = streampca().open(path, variable).load()
        field = field.reset_coords(drop=True).sortby(list(field.dims[1:]))
        for name, found, expected in _differences(field):
            bench.target(f"{variable}: {name}", _apart(found, expected), "≤", 1e-5)
