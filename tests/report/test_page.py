"""The example jobs, and their reports in a real browser."""

import functools
import http.server
import re
import shutil
import subprocess
import threading

import pytest

import streampca as spca
from tests.support import ROOT, cube, example_files, field, sensors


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
    assert spca.plot.scree(model).axes[0].lines[1].get_ydata()[0] == model.noise_edge
    assert len(spca.plot.scores(model.transform(data)).axes) >= 2
    titles = [axes.get_title() for axes in spca.plot.comparison(model, data).axes]
    assert titles[:3] == ["Before", "After", "Residual"]
