"""The estimator and `regress`, against scikit-learn."""

import subprocess
import sys

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn import decomposition
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import streampca as spca
from tests.support import B, Opens, close, cube, low_rank

VALUES = low_rank(203, 9, noise=0.5)
TARGETS = VALUES[:, :2] @ [[1, 2], [3, -1]] + np.random.default_rng(4).standard_normal((203, 2))


def test_check_estimator():
    check_estimator(spca.PCA(), on_skip=None)


@pytest.mark.parametrize("whiten", [False, True])
def test_it_is_a_drop_in(whiten):
    ours, theirs = (
        kind(3, whiten=whiten, svd_solver="full").fit(VALUES)
        for kind in (spca.PCA, decomposition.PCA)
    )
    for name in [name for name in vars(theirs) if name.endswith("_")]:
        close(getattr(ours, name), getattr(theirs, name))
    close(scores := ours.transform(VALUES), theirs.transform(VALUES))
    close(ours.inverse_transform(scores), theirs.inverse_transform(scores))
    if not whiten:
        close(ours.score_samples(VALUES), theirs.score_samples(VALUES))
        close(ours.get_precision(), theirs.get_precision())


def test_batches_dask_and_frames():
    batched = spca.PCA().partial_fit(B).partial_fit([[0, 0]])
    close(batched.explained_variance_, [50, 12.5])
    assert batched.n_samples_seen_ == 5
    assert isinstance(spca.PCA(2).fit_transform(da.from_array(VALUES, 50)), da.Array)
    frame = (
        spca.PCA(2)
        .set_output(transform="pandas")
        .fit_transform(pd.DataFrame(VALUES).add_prefix("c"))
    )
    assert list(frame.columns) == ["pca0", "pca1"]


def test_importing_streampca_loads_nothing_heavy():
    code = (
        "import sys, streampca, streampca.cli; assert 'numpy' not in sys.modules;"
        "streampca.fit; assert 'sklearn' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("y", [TARGETS[:, 0], TARGETS])
@pytest.mark.parametrize("kind", [decomposition.PCA, spca.PCA])
def test_regress_equals_a_grid_search(y, kind):
    pipeline, grid = make_pipeline(kind(), LinearRegression()), {"pca__n_components": range(1, 10)}
    search = GridSearchCV(pipeline, grid, scoring="neg_mean_squared_error", cv=KFold(4)).fit(
        VALUES, y
    )
    for data in VALUES, da.from_array(VALUES, (37, 4)):
        found = spca.regress(data, y, folds=4)
        close(found.cv_rmse, np.sqrt(-search.cv_results_["mean_test_score"]))
        assert found.n_components == search.best_params_["pca__n_components"]
        close(found.predict(data), search.predict(VALUES))


def test_regress_reads_once_and_keeps_labels(here):
    data = cube()
    y = (data[..., 3] - data[..., 9]).where(data.y > 1)
    zarr.create_array("x.zarr", data=data.values, chunks=(5, 7, 20), dimension_names=data.dims)
    with Opens(here / "x.zarr/c") as reads:
        found = spca.regress("x.zarr", y, feature_dims="band")
    assert set(reads.values()) == {1}
    close(found.cv_rmse, spca.regress(data, y.T, feature_dims="band").cv_rmse, 1e-6)
    close(found.predict(data), data[..., 3] - data[..., 9], 1e-5)
    close(found.coefficients, np.eye(20)[3] - np.eye(20)[9], 1e-5)


def test_a_batch_after_a_fit_adds_to_it():
    both = spca.PCA(3).fit(VALUES[:150]).partial_fit(VALUES[150:])
    close(both.components_, spca.PCA(3).fit(VALUES).components_)


def test_a_dask_frame_must_have_the_same_columns():
    frame = dd.from_pandas(pd.DataFrame(VALUES, columns=list("abcdefghi")), npartitions=2)
    with pytest.raises(ValueError, match="feature names"):
        spca.PCA(3).fit(frame).transform(frame[list("bacdefghi")])
