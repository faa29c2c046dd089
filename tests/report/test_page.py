"""The example jobs, and their reports in a real browser."""

import functools
import http.server
import re
import shutil
import subprocess
import threading

import numpy as np
import pytest
import xarray as xr

import streampca as spca
from tests.support import ROOT, close, cube, example_files, field, sensors


def rendered(browser, folder):
    """The page's document, as the browser holds it after loading."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    requests, handler = [], functools.partial(Handler, directory=folder / "out")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/report.html"
        line = [*browser, f"--user-data-dir={folder / 'profile'}", "--dump-dom", url]
        page = subprocess.run(line, capture_output=True, text=True, check=True, timeout=90).stdout
        server.shutdown()
    assert set(requests) <= {"/report.html", "/favicon.ico"}
    return page


@pytest.mark.parametrize("name", ["cube", "collection", "table"])
def test_each_example_job_runs_and_its_report_stands_alone(here, browser, name):
    example_files()
    outcome = spca.run(shutil.copy(ROOT / f"configs/{name}.yaml", here))
    assert all(output["bytes"] for output in outcome.outputs)
    page = rendered(browser, here)
    assert len(re.findall(r'<img [^>]*src="data:image/png', page)) == 4
    assert "One feature" not in page


def test_names_stay_text_and_a_loud_feature_is_pointed_out(here, browser):
    name = "<b id=odd>$x^{ & y$</b>"
    frame = sensors().drop(columns="batch")
    frame.assign(**{name: frame.purity * 1000}).to_csv("<i>.csv", index=False)
    spca.run({"input": "<i>.csv", "outputs": {"report": "out/report.html"}})
    page = rendered(browser, here)
    assert "One feature, feature=&lt;b id=odd&gt;" in page
    assert "<b " not in page and "<i>" not in page


@pytest.mark.parametrize(
    ("data", "options", "kind"),
    [
        (cube(), {"feature_dims": "band"}, "lines"),
        (field(), {"sample_dims": "time"}, "collections"),
    ],
)
def test_components_are_curves_or_maps(data, options, kind):
    model = spca.fit(data, 2, **options)
    assert getattr(spca.plot.components(model).axes[0], kind)
    kept, discarded = spca.plot.scree(model).axes[0].containers
    assert kept.has_yerr and len(discarded.lines[0].get_ydata()) == 10
    assert len(spca.plot.scores(model.transform(data)).axes) >= 2
    titles = [axes.get_title() for axes in spca.plot.comparison(model, data).axes]
    assert titles[:3] == ["Before", "After", "Residual"]


def test_every_variable_and_mode_is_drawn_with_its_units():
    model = spca.fit(xr.Dataset({"a": field(), "b": field(seed=1)}), 6, sample_dims="time")
    panels = spca.plot.components(model.rotate()).axes
    assert [axes.get_title()[-3:] for axes in panels] == ["(a)", "(b)"] * 6
    assert panels[0].collections[0].colorbar.ax.get_ylabel() == "K"
    drawn = panels[3].collections[0].get_array().filled(np.nan)
    close(drawn, model.rotate().patterns.b[1])


def test_images_keep_their_aspect_and_seams_are_closed():
    scores = spca.fit(data := cube(), 2, feature_dims="band").transform(data)
    assert spca.plot.scores(scores).axes[0].get_aspect() == 1
    across = field().isel(lon=[7, 8, 0, 1])
    flat = across.drop_vars(["lat", "lon"]).rename(lat="j", lon="i")
    lat, lon = (x.values for x in xr.broadcast(across.lat / 3, across.lon))
    curved = flat.assign_coords(lat=(("j", "i"), lat), lon=(("j", "i"), (lon + lat / 10) % 360))
    for each in across, curved:
        axes = spca.plot.components(spca.fit(each, 1, sample_dims="time")).axes[0]
        assert 159 < np.ptp(axes.get_xlim()) < 170
