"""Plain web servers, which list nothing or serve no ranges, and signed URLs."""

import functools
import http.server
import threading
from urllib.parse import parse_qs, urlsplit

import pandas as pd
import pytest
import s3fs
import xarray as xr

import streampca as spca
from tests.support import assert_exact, close, field, low_rank, refused

VALUES = low_rank(50, 3)
FRAME = pd.DataFrame(VALUES, columns=list("abc"))
SIGNATURE = "se/same+%="


class Plain(http.server.SimpleHTTPRequestHandler):
    """Under /signed/, it wants the signature."""

    def log_message(self, *_):
        pass

    def list_directory(self, _path):
        self.send_error(404)

    def send_head(self):
        parts = urlsplit(self.path)
        if parts.path.startswith("/signed/") and parse_qs(parts.query).get("sig") != [SIGNATURE]:
            return self.send_error(403)
        self.path = self.path.removeprefix("/signed")
        return super().send_head()


@pytest.fixture(
    params=["{}/%s", "{}/signed/%s?sig=se%%2Fsame%%2B%%25%%3D"], ids=["plain", "signed"]
)
def url(here, request):
    handler = functools.partial(Plain, directory=here)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield lambda name: request.param.format(f"http://127.0.0.1:{server.server_port}") % name
        server.shutdown()


@pytest.mark.parametrize("name", ["in.csv", "in.csv.gz", "in.parquet"])
def test_tables_in_jobs(url, name):
    (FRAME.to_parquet if "parquet" in name else FRAME.to_csv)(name, index=False)
    job = {"input": url(name), "outputs": {"model": "model.zarr", "scores": "scores.parquet"}}
    assert_exact(spca.run(job).model, VALUES)
    assert "same" not in str(spca.load("model.zarr").made)
    assert not any(output["written"] for output in spca.run(job).outputs)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_others_stores(url, version):
    field().to_zarr("listed.zarr", zarr_format=version)
    field().to_zarr("bare.zarr", zarr_format=version, consolidated=False)
    for data in spca.open(url("listed.zarr")), spca.open(url("bare.zarr"), "sst"):
        xr.testing.assert_identical(data.compute(), field())
    with refused("Name the arrays as `variable`"):
        spca.open(url("bare.zarr"))


def test_our_stores(url):
    spca.write(VALUES, "data.zarr"), spca.compress(VALUES, "small.zarr", max_error=0)
    spca.fit(VALUES).save("model.zarr")
    assert_exact(spca.load(url("model.zarr")), VALUES)
    for name in "data.zarr", "small.zarr":
        assert_exact(
            spca.run({"input": url(name), "outputs": {"model": f"m-{name}"}}).model, VALUES
        )


def test_refusals_name_their_cause_and_no_signature(url):
    FRAME.to_csv("in.csv", index=False)
    data, address = spca.open(url("in.csv")), url("in.csv").partition("?")[0]
    FRAME[:9].to_csv("in.csv", index=False)
    for use, cause in [
        (data.compute, "was replaced"),
        (lambda: spca.open(url("absent.csv")), "no file"),
        (lambda: spca.open(f"{address.replace('/in', '/signed/in')}?sig=same"), "403"),
        (lambda: spca.write(VALUES, url("out.zarr")), "only read"),
    ]:
        with refused(cause) as refusal:
            use()
        assert "same" not in str(refusal.value)


def test_a_url_that_s3_signed(s3):
    FRAME.to_parquet(f"{s3[0]}/in.parquet", storage_options=s3[1], row_group_size=20)
    close(spca.open(s3fs.S3FileSystem(**s3[1]).sign(f"{s3[0]}/in.parquet")), VALUES)
