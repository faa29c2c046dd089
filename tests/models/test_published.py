"""Published answers, to their printed precision. Their sources are in published.json."""

import json
from pathlib import Path

import numpy as np

import streampca as spca

ANSWERS = json.loads(Path(__file__).with_name("published.json").read_text())


def printed(actual, expected, places=4):
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=0, atol=0.51 * 10.0**-places)


def signs(model, components):
    return np.sign((model.components.values * components).sum(axis=1))


def test_the_worked_example():
    answer = ANSWERS["worked_example"]
    table = np.array(answer["table"])
    model = spca.fit(table, scale="std")
    flips = signs(model, answer["components"])
    printed(model.mean, answer["mean"])
    printed(model.std, answer["std"])
    printed(model.explained_variance, answer["variance"])
    printed(model.explained_variance_ratio.cumsum(), answer["cumulative_ratio"])
    printed(model.components * flips[:, None], answer["components"])
    printed(model.transform(table) * flips, answer["scores"])
    printed(model.truncate(1).denoise(table), answer["restored_from_1_component"])
    printed(spca.denoise(table, 2, scale="std"), answer["denoised_with_2_components"])
    two = model.truncate(2).components.values
    printed(two.T @ two, answer["projector_of_2_components"])


def test_us_arrests():
    table, scaled = ANSWERS["usarrests_table"]["table"], ANSWERS["usarrests_scaled"]
    model = spca.fit(table, scale="std")
    printed(np.sqrt(model.explained_variance), scaled["sdev"], 7)
    printed(model.components * signs(model, scaled["components"])[:, None], scaled["components"], 7)
    printed(spca.fit(table).explained_variance, ANSWERS["usarrests"]["variance"], 6)


def test_hald():
    table, answer = np.array(ANSWERS["hald_table"]["table"]), ANSWERS["hald"]
    model = spca.fit(table)
    flips = signs(model, answer["components"])
    printed(model.explained_variance, answer["variance"])
    printed(model.components * flips[:, None], answer["components"])
    printed(model.transform(table)[:3] * flips, answer["scores_first_rows"])
    printed(model.outliers(table).t2[:10], answer["tsquared_first_rows"])
