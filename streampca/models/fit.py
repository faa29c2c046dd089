"""The calls `fit`, `plan`, `moments`, `denoise` and `fill`. They check options; `solve` fits."""

from __future__ import annotations

from typing import Unpack

from streampca.errors import OptionError
from streampca.io.containers import DataLike, wrap
from streampca.io.scenes import scenes_of
from streampca.kernels.summary import Summary
from streampca.layout.data import Result
from streampca.models.moments import Moments
from streampca.models.pca import Model
from streampca.models.plan import Plan
from streampca.models.small_arrays import solve_small
from streampca.models.solve import fit_matrix, fit_moments, model_of, moments_of, plan_fit
from streampca.models.training import training_matrix
from streampca.options import Count, DenoiseOptions, FitOptions, for_denoising, for_filling, parse
from streampca.signatures import FitKeywords, MomentsKeywords, Names, spelled_out


def fit_data(data: DataLike, options: FitOptions) -> tuple[Model, Summary]:
    """The model, and what its pass gathered."""
    if small := solve_small(data, options):
        found, space = small
        return model_of(found, space, None, options, ()), found.solution.summary
    return fit_matrix(training_matrix(scenes_of(data, options), options), options)


@spelled_out(FitKeywords, FitOptions)
def fit(
    data: DataLike | Moments, n_components: Count = None, **options: Unpack[FitKeywords]
) -> Model:
    """Find the principal components.

    The fit runs now. Tall data is read once and wide data twice; `plan` tells for any data.

    Parameters
    ----------
    data : array, frame, xarray object, path, list or Moments
        A numpy, memory-mapped, sparse, zarr or dask array, a pandas or dask frame, an xarray
        object or a path. The files or xarray objects of a list need share only their features.
    n_components : int, float, "auto" or None
        A count; a float in (0, 1] for the fewest that reach that share of the variance; "auto"
        for those above the noise; None for all.
    sample_dims, feature_dims : name, axis or a list of them, optional
        Which dimensions are which; give either. Not needed for unlabelled or 2-D data, whose last
        axis holds the features.
    center : bool or str
        True, False for a truncated SVD, or a grouping such as "time.month".
    detrend : str, optional
        A coordinate of the samples, such as "time". Each feature loses its linear trend along it,
        which is fitted jointly with the means of `center`.
    scale : None, "std" or "noise"
        What each feature is divided by.
    area : array, mapping or str, optional
        Cell areas, given like `weights`. Each feature's variance counts by its area.
    weights : array, mapping or str, optional
        Factors for the scaled values, shaped (features…); a mapping by variable or column; a
        coordinate's name; or "coslat". They count squared in the variance, so give areas as `area`.
    sample_weights : array or str, optional
        How often each sample counts, shaped (samples…), or a coordinate's name.
    noise : float, array, mapping, "poisson" or Moments, optional
        The noise, where it is known: a standard deviation; one for each feature; that of counts; or
        the `moments` of a dark scan. All but the first set `scale` to "noise".
    missing : "raise", "drop_samples", "drop_features" or "fill"
        For scattered gaps. Samples and features without any value are always left out.
    solver : "auto", "covariance", "gram" or "krylov"
        All give the same model.
    memory : int or str, optional
        Per process, such as "2GB". By default 500 MB a core and at least 1 GB, or more if need be.

    Returns
    -------
    Model

    Examples
    --------
    >>> import streampca as spca
    >>> spca.fit([[8, 6], [-8, -6], [-3, 4], [3, -4]], 0.75).components.values.round(6)
    array([[0.8, 0.6]])
    """
    checked = parse(FitOptions, {"n_components": n_components, **options})
    if isinstance(data, Moments):
        return fit_moments(data, checked)
    model, _ = fit_data(data, checked)
    return model


@spelled_out(FitKeywords, FitOptions)
def plan(data: DataLike, n_components: Count = None, **options: Unpack[FitKeywords]) -> Plan:
    """Say what `fit` would do with the same arguments. No values are read.

    Parameters
    ----------
    data, n_components
        As for `fit`.
    sample_dims, feature_dims, center, scale, weights, sample_weights, noise, missing, solver
        As for `fit`.
    detrend, area, memory
        As for `fit`.

    Returns
    -------
    Plan
        The solver, its passes, the blocks, the threads and the peak memory.

    Examples
    --------
    >>> import numpy as np, streampca as spca
    >>> chosen = spca.plan(np.zeros((10_000, 20)), 3)
    >>> chosen.solver, chosen.passes
    ('covariance', 1)
    """
    checked = parse(FitOptions, {"n_components": n_components, **options})
    _, chosen = plan_fit(training_matrix(scenes_of(data, checked), checked), checked)
    return chosen


@spelled_out(MomentsKeywords, FitOptions)
def moments(data: DataLike, **options: Unpack[MomentsKeywords]) -> Moments:
    """Gather count, mean and covariance, to merge, save or `fit` later. It takes one pass, now.

    Parameters
    ----------
    data, sample_dims, feature_dims, center, sample_weights, memory
        As for `fit`.
    missing : "raise", "drop_samples" or "drop_features"
        For scattered gaps.

    Returns
    -------
    Moments
        They hold an m × m matrix, for m features.

    Examples
    --------
    >>> import streampca as spca
    >>> spca.moments([[8, 6], [-8, -6], [-3, 4], [3, -4]]).covariance.values.round(2)
    array([[48.67, 24.  ],
           [24.  , 34.67]])
    """
    checked = parse(FitOptions, options)
    if later := checked.model_fields_set - {*MomentsKeywords.__annotations__, "detrend"}:
        raise OptionError(f"{min(later)} does not change the moments. Pass it to fit(moments).")
    return moments_of(training_matrix(scenes_of(data, checked), checked), checked)


@spelled_out(FitKeywords, FitOptions)
def denoise(
    data: DataLike,
    n_components: Count = "auto",
    *,
    smooth: Names = None,
    **options: Unpack[FitKeywords],
) -> Result:
    """Fit and denoise, with nothing to choose.

    By default this is ``fit(data, "auto", scale="noise").denoise(data)``. The fit runs now.

    Parameters
    ----------
    data : array, frame, xarray object or path
    n_components : "auto", int or float
        Given a count or a share of the variance, the result is the plain projection.
    smooth : name or list of names, optional
        Sample dimensions along which the scores are filtered too, such as ``("y", "x")``.
    scale : None, "std" or "noise"
        Left out, it is "noise" if `n_components` is "auto".
    sample_dims, feature_dims, center, weights, sample_weights, noise, missing, solver, memory
        As for `fit`.
    detrend, area
        As for `fit`.

    Returns
    -------
    data
        Shaped and labelled as it came. Computed for data in memory; otherwise lazy, in one more
        pass.

    Examples
    --------
    >>> import numpy as np, streampca as spca
    >>> rng = np.random.default_rng(0)
    >>> clean = rng.normal(size=(1000, 2)) @ rng.normal(size=(2, 40))
    >>> noisy = clean + rng.normal(0, 0.5, clean.shape)
    >>> print(f"{np.std(noisy - clean):.1f} {np.std(spca.denoise(noisy) - clean):.1f}")
    0.5 0.1
    """
    parse(DenoiseOptions, {"smooth": smooth})
    checked = parse(FitOptions, for_denoising({"n_components": n_components, **options}))
    given = wrap(data, checked.names)
    model, _ = fit_data(given, checked)
    return model.denoise(given, smooth)


@spelled_out(FitKeywords, FitOptions)
def fill(data: DataLike, n_components: Count = "auto", **options: Unpack[FitKeywords]) -> Result:
    """Estimate the gaps in data, and leave its observed values as they are.

    This is ``fit(data, "auto", missing="fill").fill(data)``. The fit runs now. Samples and
    features without any value stay NaN.

    Parameters
    ----------
    data : array, frame, xarray object or path
    n_components : "auto", int or float
        "auto" hides some observed values, and takes the count that estimates them best.
    sample_dims, feature_dims, center, scale, weights, sample_weights, noise, solver, memory
        As for `fit`.
    detrend, area
        As for `fit`.
    missing : str
        How the fit treats the gaps. By default it fills them.

    Returns
    -------
    data
        Shaped and labelled as it came. Computed for data in memory; otherwise lazy, in one more
        pass, or two for wide data that is read in panels.

    Examples
    --------
    >>> import numpy as np, streampca as spca
    >>> table = np.outer(np.arange(20.0), [1, 2, 3, 4])
    >>> table[10, 2] = np.nan
    >>> spca.fill(table)[10].round(2)
    array([10., 20., 30., 40.])
    """
    checked = parse(FitOptions, for_filling({"n_components": n_components, **options}))
    given = wrap(data, checked.names)
    model, _ = fit_data(given, checked)
    return model.fill(given)
