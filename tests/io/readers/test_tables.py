import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streampca as spca
from streampca.io.readers import csv_rows as scanning
from tests.support import assert_exact, close, low_rank

pytestmark = pytest.mark.usefixtures("here")
VALUES = low_rank(30, 3).round(2)
FRAME = pd.DataFrame(VALUES, columns=["a", "b", "é"]).assign(
    site=[f"site, {number}" for number in range(30)],
    day=pd.date_range("2020-03-10", periods=30, unit="ns"),
)
CLEAN = FRAME.to_csv(index=False)
SAVED = {
    "clean": CLEAN.encode(),
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=",").encode(),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=",").encode(),
    "tabs": FRAME.to_csv(index=False, sep="\t").encode(),
    "bars": FRAME.to_csv(index=False, sep="|").encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "title rows": f"Plant 4, all sensors\n\nexported in March,,,,\n{CLEAN}".encode(),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n", 7).encode(),
    "no last newline": CLEAN.strip().encode(),
    "quoted numbers": FRAME.to_csv(index=False, quoting=1).encode(),
    "trailing separators": CLEAN.replace("\n", ",\n").encode(),
    "day first": FRAME.to_csv(index=False, date_format="%d/%m/%Y").encode(),
    "month names": FRAME.to_csv(index=False, date_format="%d %b %Y").encode(),
}


def is_the_frame(data):
    assert data.feature.values.tolist() == ["a", "b", "é"]
    close(data, VALUES)
    assert data.site.values.tolist() == FRAME.site.tolist()
    assert np.array_equal(data.day, FRAME.day)


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("piece", [2**23, 200])
def test_a_table_as_people_save_it(monkeypatch, how, piece):
    monkeypatch.setattr(scanning, "_PIECE_BYTES", piece)
    Path("in.csv").write_bytes(SAVED[how])
    is_the_frame(spca.open("in.csv"))


@pytest.mark.parametrize("name", ["in.csv.gz", "in.csv.bz2", "in.csv.zip", "in.tsv.xz"])
def test_compressed_text(name):
    FRAME.to_csv(name, index=False)
    is_the_frame(spca.open(name))


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_columns_are_matched_by_name_and_labels_reach_the_outputs(suffix):
    def save(frame, name):
        getattr(frame, f"to_{suffix[1:]}")(name + suffix, index=False)

    save(FRAME[:15], "1"), save(FRAME[15:].iloc[:, ::-1], "2")
    is_the_frame(data := spca.open(f"*{suffix}"))
    assert data.site.chunks is not None
    spca.write(spca.fit(data, 2).transform(data), "out/scores.parquet")
    scores = pd.read_parquet("out/scores.parquet")
    assert list(scores) == ["site", "day", "component_1", "component_2"]
    assert scores.site.tolist() == FRAME.site.tolist()
    save(FRAME.drop(columns="b"), "3")
    with pytest.raises(spca.StreamPCAError, match=f"3{suffix}.*'b'"):
        spca.open(f"*{suffix}")


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_an_epoch_is_never_a_feature_unasked(suffix):
    frame = FRAME.assign(epoch=1_600_000_000 + 60 * np.arange(30))
    getattr(frame, f"to_{suffix[1:]}")(path := f"in{suffix}", index=False)
    with pytest.raises(spca.StreamPCAError, match="'epoch'.*`labels`.*`columns`"):
        spca.open(path)
    assert spca.open(path, labels="epoch").epoch.values.tolist() == frame.epoch.tolist()
    assert spca.open(path, columns=["epoch", "A"]).feature.values.tolist() == ["epoch", "a"]


@pytest.mark.parametrize("row", [3, 900])
def test_a_stray_word_names_its_place(row):
    frame = pd.DataFrame(low_rank(1000, 2), columns=["a", "b"]).astype(object)
    frame.loc[row - 1, "b"] = "broken"
    frame.to_csv("in.csv", index=False)
    with pytest.raises(spca.StreamPCAError, match=f"in.csv, row {row} .*'b': 'broken'"):
        spca.fit("in.csv")
    with pytest.raises(spca.StreamPCAError, match="'b' looks like numbers.*'broken'"):
        spca.fit(frame.infer_objects())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"a,b\n", "no rows|no column of numbers"),
        (b"who,a,b\nx,1,2\ny,3,5\nTotal,4,7\n,,\n", "last row .* 'Total'"),
        (b"a,a\n1,2\n3,4\n", "two columns named 'a'"),
        (b'a,b\n"1,200","2,300"\n"4,100","5,900"\n', "decimals or thousands"),
        (b"a,b\n1,2\n3,4\n5,7\n5\n", "row 4 .* 1 cells"),
        (b'a,b\n1,2\n3,4\n5,"6\n7,8\n', "quote"),
    ],
)
def test_a_bad_table_names_its_cause(content, cause):
    Path("in.csv").write_bytes(content)
    with pytest.raises(spca.StreamPCAError, match=cause) as refusal:
        spca.fit("in.csv")
    assert "in.csv" in str(refusal.value)


def test_files_cut_short_are_named():
    Path("in.csv.gz").write_bytes(gzip.compress(CLEAN.encode())[:-30])
    Path("in.parquet").write_bytes(FRAME.to_parquet()[:-30])
    for name in "in.csv.gz", "in.parquet":
        with pytest.raises(spca.StreamPCAError, match=name):
            spca.fit(name)


def test_without_a_header_and_with_wavelengths_for_one():
    np.savetxt("bare.csv", VALUES, delimiter=",")
    close(spca.open("bare.csv"), VALUES)
    np.savetxt("spectra.csv", VALUES, delimiter=",", header="400,410.5,420", comments="")
    close(data := spca.open("spectra.csv"), VALUES)
    assert data.feature.values.tolist() == ["400", "410.5", "420"]


def test_embeddings_are_features_and_come_back_as_a_list():
    vectors = pa.FixedSizeListArray.from_arrays(VALUES.ravel(), 3)
    pq.write_table(
        pa.table({"text": FRAME.site, "vector": vectors}), "in.parquet", row_group_size=7
    )
    assert_exact(model := spca.fit("in.parquet"), VALUES)
    spca.write(model.denoise("in.parquet"), "out.parquet")
    close(np.stack(pd.read_parquet("out.parquet").vector), VALUES)


def test_a_typeset_minus_sign():
    Path("in.csv").write_text("a,b\n−1.5,2\n3,−4\n", "utf-8")
    close(spca.open("in.csv"), [[-1.5, 2], [3, -4]])


def test_a_first_row_that_may_be_a_header_is_asked_about():
    counts = np.random.default_rng(0).integers(0, 4096, (50, 5))
    np.savetxt("in.csv", counts, "%d", ",", header="400,500,600,700,800", comments="")
    with pytest.raises(spca.StreamPCAError, match="header=True or header=False"):
        spca.open("in.csv")
    close(spca.open("in.csv", header=True), counts)
    assert len(spca.open("in.csv", header=False)) == 51
