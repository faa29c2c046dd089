"""`fit`, `plan`, `moments` and `denoise`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from streampca.engine.folds import Journal, Summarise, fold_sums
from streampca.engine.planner import Plan
from streampca.engine.progress import log
from streampca.errors import DataError, OptionError
from streampca.io.containers import wrap
from streampca.io.contents import UNNAMED, plain_dims
from streampca.io.publish.output import record
from streampca.kernels.block_summary import summarise
from streampca.kernels.spectrum import check_count
from streampca.kernels.sums import BadValue, empty
from streampca.layout.alignment import Arranged, Places
from streampca.layout.space import Part, Space
from streampca.layout.weights import feature_weights
from streampca.models.moments import Moments
from streampca.models.pca import Model
from streampca.models.training import (
    QUICK_VALUES,
    Grouping,
    Setup,
    refuse_mixed_units,
    resolution,
    scenes_of,
    set_up,
)
from streampca.noise import gaps as solving
from streampca.options import DenoiseOptions, FitOptions, Options, for_denoising, parse
from streampca.solvers import covariance
from streampca.solvers.problem import Problem, Solution, variance


def settings_of(options: Options) -> dict[str, Any]:
    """The options that the user set, with arrays only named."""
    given = {name: getattr(options, name) for name in sorted(options.model_fields_set)}
    return {
        n: "an array" if hasattr(x, "shape") or (isinstance(x, list) and len(x) > 16) else x
        for n, x in given.items()
    }


def model_of(
    found: Solution, space: Space, grouping: Grouping | None, options: FitOptions, inputs: Any
) -> Model:
    basis, sums, noise = found.basis, found.sums, found.noise
    if noise is None and options.n_components == "auto":
        noise = np.sqrt(basis.level) * basis.unit
        if len(basis.variance) > max(0.8 * found.wanted.rank, 10):
            log.warning('Nearly every component counts as signal. Try scale="noise".')
    if grouping and not (kept := sums.count > 0).all():
        basis = replace(basis, shift=basis.shift[kept], offset=basis.offset[kept])
        grouping = replace(grouping, labels=grouping.labels[kept])
    if dropped := sums.dropped or int(sums.gappy.sum()):
        log.warning(
            "Left out %s %s with gaps.", f"{dropped:,}", "samples" if sums.dropped else "features"
        )
    return Model(
        basis,
        space,
        np.sqrt(variance(sums)),
        noise,
        grouping,
        n_samples=int(sums.total) if sums.total.is_integer() else sums.total,
        total_variance=found.spectrum.trace,
        rest_squares=found.spectrum.rest_squares,
        noise_edge=found.wanted.edge(basis.level, len(basis.variance)),
        missing=options.missing,
        dropped_samples=sums.dropped,
        dropped_features=int(sums.gappy.sum()),
        made=record(inputs, settings_of(options)),
        inputs=tuple(inputs),
        memory=options.memory,
    )


def checked_plan(setup: Setup) -> Plan:
    """The plan, after refusing what the shape and the labels already rule out."""
    refuse_mixed_units(setup.space, setup.options)
    if (n := setup.matrix.geometry.n) < 2:
        raise DataError(f"PCA needs at least 2 samples; the data has {n}.")
    check_count(setup.problem.count, n if setup.matrix.known else np.inf, setup.space.size)
    return setup.plan()


def fit_setup(setup: Setup, journal: Journal | None = None) -> tuple[Model, Solution]:
    with setup.reading():
        found = solving.solve(setup.matrix, checked_plan(setup), setup.problem, journal)
    return model_of(found, setup.space, setup.grouping, setup.options, setup.inputs), found


def _fit_moments(given: Moments, options: FitOptions) -> Model:
    grouped = given.grouping and given.grouping.name
    if "center" in options.model_fields_set and options.center not in (grouped or True, False):
        raise OptionError(
            f"These moments have center={grouped or True!r}. Make them with the one you want."
        )
    if options.sample_weights is not None or options.solver in ("gram", "krylov"):
        raise OptionError(
            "sample_weights and the wide solvers need the data itself, not its moments."
        )
    refuse_mixed_units(given.space, options)
    if "missing" not in options.model_fields_set:
        options = options.model_copy(update={"missing": given.missing})
    weights = feature_weights(
        options.weights, Arranged(xr.Dataset(coords=given.space.coords), given.space)
    )
    center, groups = options.center is not False, len(given.sums.count)
    problem = Problem(
        options.n_components,
        center,
        options.scale,
        weights,
        given.missing,
        groups,
        given.resolution,
    )
    try:
        found = covariance.from_sums(given.sums, problem)
    except BadValue as bad:
        raise Places(given.space, (), {})(bad) from None
    return model_of(found, given.space, given.grouping, options, given.inputs)


def _fit_plainly(data: Any, options: FitOptions) -> tuple[Model, Solution] | None:
    """A small, tall matrix without gaps, for which setting up would take as long as the fit."""
    if type(data) is not np.ndarray or data.ndim != 2 or data.dtype.kind not in "iuf":
        return None
    (n, m), o = data.shape, options
    others = (o.sample_dims, o.feature_dims, o.weights, o.sample_weights, o.memory)
    usual = o.center is True and o.solver == "auto" and all(each is None for each in others)
    if not (usual and 0 < m < n and data.size <= QUICK_VALUES):
        return None
    problem = Problem(o.n_components, scale=o.scale, resolution=resolution(data.dtype))
    try:
        found = covariance.from_sums(summarise(data, problem.recipe()), problem)
    except BadValue:
        return None
    dims = plain_dims(2)
    space = Space((Part(UNNAMED, dims, dims[1:], (m,), {}),), dims[:1])
    return model_of(found, space, None, options, ()), found


def _fit(data: Any, options: FitOptions) -> tuple[Model, Solution]:
    return _fit_plainly(data, options) or fit_setup(set_up(scenes_of(data, options), options))


def fit_with_moments(data: Any, options: FitOptions) -> tuple[Model, Moments | None]:
    """The model and, if the solver had them, the moments that it came from."""
    model, found = _fit(data, options)
    if found.sums.scatter.ndim == 1:
        return model, None
    spacing = resolution(np.dtype(getattr(data, "dtype", float)))
    return model, Moments(found.sums, model.space, model.grouping, model.missing, spacing)


def fit(data: Any, n_components: Any = None, **options: Any) -> Model:
    """Find the principal components. Tall data is read once; `plan` tells for any other.

    Parameters
    ----------
    data
        A numpy, memory-mapped, sparse, zarr or dask array, a pandas or dask frame, an xarray
        object, a path or `Moments`. A list of files or xarray objects need only share its features.
    n_components
        A count; a float in (0, 1] for the fewest that reach that share of the variance; "auto"
        for those above the noise; None for all.
    sample_dims, feature_dims
        Which dimensions are which; give either. Not needed for unlabelled or 2-D data, whose last
        axis holds the features.
    center
        True, False for a truncated SVD, or a grouping such as "time.month".
    scale
        None, "std" or "noise": what each feature is divided by.
    weights
        Factors for the scaled features: an array, a mapping, a coordinate's name or "coslat".
    sample_weights
        How often each sample counts: an array or a coordinate's name.
    missing
        For scattered gaps: "raise", "drop_samples", "drop_features" or "fill". Samples and
        features without any value are always left out.
    solver
        "auto", "covariance", "gram" or "krylov". All give the same model.
    memory
        Per process, such as "2GB". By default 1 GB, or more where the job cannot be done in that.

    Examples
    --------
    >>> import streampca as spca
    >>> spca.fit([[8, 6], [-8, -6], [-3, 4], [3, -4]], 0.75).components.values.round(6)
    array([[0.8, 0.6]])
    """
    checked = parse(FitOptions, {"n_components": n_components, **options})
    if isinstance(data, Moments):
        return _fit_moments(data, checked)
    return _fit(data, checked)[0]


def plan(data: Any, n_components: Any = None, **options: Any) -> Plan:
    """What `fit` would do with the same arguments: solver, passes, blocks and peak memory."""
    checked = parse(FitOptions, {"n_components": n_components, **options})
    return checked_plan(set_up(scenes_of(data, checked), checked))


def moments(data: Any, **options: Any) -> Moments:
    """Count, mean and covariance in one pass, to merge, save or `fit` later.

    Takes `fit`'s `sample_dims`, `feature_dims`, `center`, `sample_weights`, `missing` and `memory`.
    """
    checked = parse(FitOptions, options)
    if later := checked.model_fields_set & {"n_components", "scale", "weights", "solver"}:
        raise OptionError(f"{min(later)} does not change the moments. Pass it to fit(moments).")
    return moments_of(set_up(scenes_of(data, checked), checked))


def moments_of(setup: Setup) -> Moments:
    if (checked := setup.options).missing == "fill":
        raise OptionError(
            'missing="fill" needs the components, so moments cannot have it. Use `fit`.'
        )
    problem, sums = setup.problem, empty(setup.space.size, setup.problem.groups)
    if setup.matrix.geometry.n:
        chosen, step = setup.plan("covariance"), Summarise(replace(problem.recipe(), jumps=True))
        with setup.reading():
            sums = fold_sums(setup.matrix.tiled(chosen.tiling), chosen, step)
    made = record(setup.inputs, settings_of(checked))
    return Moments(
        sums,
        setup.space,
        setup.grouping,
        checked.missing,
        problem.resolution,
        made,
        tuple(setup.inputs),
    )


def denoise(data: Any, n_components: Any = "auto", *, smooth: Any = None, **options: Any) -> Any:
    """Fit and denoise, with nothing to choose.

    By default this is ``fit(data, "auto", scale="noise").denoise(data)``. Given a number of
    components, it is the plain projection. `smooth` is that of `Model.denoise`, and the other
    options are those of `fit`. The fit runs now; the result is lazy unless the data is in memory.
    """
    parse(DenoiseOptions, {"smooth": smooth})
    data, options = wrap(data), for_denoising({"n_components": n_components, **options})
    return fit(data, **options).denoise(data, smooth)
