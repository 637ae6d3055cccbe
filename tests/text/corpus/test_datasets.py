import csv
import gzip
import socket
import sys

import pytest

from structxl_jax.errors import InputError
from tests.data.preparing import prepare
from tests.text.corpora import TOKENIZER, make_documents, read, sentences_of, texts_of, write

DOCUMENTS = make_documents(100)


@pytest.fixture
def parquet_file(tmp_path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    table = arrow.table({"id": range(100), "body": texts_of(DOCUMENTS)})
    parquet.write_table(table, tmp_path / "part-0", row_group_size=30)
    return tmp_path / "part-0"


def test_parquet_gives_a_document_a_row(parquet_file):
    assert read(parquet_file, text_fields=("body",))[0] == sentences_of(DOCUMENTS)
    write(parquet_file, gzip.compress(parquet_file.read_bytes()))
    assert read(parquet_file, text_fields=("body",))[0] == sentences_of(DOCUMENTS)


def test_parquet_faults_name_the_cure(parquet_file, monkeypatch):
    with pytest.raises(InputError, match=r'row 1: no field "text".*--text-field body'):
        read(parquet_file)
    with pytest.raises(InputError, match="not a whole Parquet file"):
        read(write(parquet_file, parquet_file.read_bytes()[:-100]))
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match=r"structxl-jax\[parquet\]"):
        read(parquet_file)


@pytest.fixture
def offline_tfds(tmp_path, monkeypatch):
    def refuse(*arguments, **_):
        pytest.fail(f"TFDS reached for the network: {arguments}")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    return pytest.importorskip("tensorflow_datasets")


@pytest.mark.full
def test_a_real_tfds_builder_goes_through_prepare(offline_tfds, tmp_path, monkeypatch):
    raw = tmp_path / "raw/ag_news_csv"
    raw.mkdir(parents=True)
    for split, documents in (("train", DOCUMENTS[:80]), ("test", DOCUMENTS[80:])):
        with (raw / f"{split}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([1, "Badan", text] for text in texts_of(documents, " "))
    manager = offline_tfds.download.DownloadManager
    monkeypatch.setattr(manager, "download_and_extract", lambda *_: {"ag_news_csv": raw.parent})

    fields = ["title", "description"]
    report = prepare(["tfds:ag_news_subset"], tmp_path / "store", tokenizer=TOKENIZER, text_field=fields)
    assert report["documents"] == 80
    assert report["sentences"] == 80 + sum(map(len, sentences_of(DOCUMENTS[:80])))
    assert report["unknown_rate"] == 0
    found, _ = read("tfds:ag_news_subset@test", text_fields=("description",))
    assert sorted(found) == sorted(sentences_of(DOCUMENTS[80:]))
    assert "tensorflow" not in sys.modules
    with pytest.raises(InputError, match="--text-field description"):
        read("tfds:ag_news_subset")
    with pytest.raises(InputError, match="Name a split"):
        read("tfds:ag_news_subset@dev")


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "message"),
    [("ag_news_subst", "Did you mean ag_news_subset"), ("glue/nothing", "nothing not found")],
)
def test_a_wrong_tfds_name_is_refused(offline_tfds, name, message):
    with pytest.raises(InputError, match=message):
        read(f"tfds:{name}")


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "module", "tool"), [("race", "tensorflow", "TensorFlow"), ("wikipedia", "apache_beam", "Beam")]
)
def test_a_missing_tool_is_named_before_any_download(offline_tfds, monkeypatch, name, module, tool):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=f"needs .*{tool}. Run `pip install"):
        read(f"tfds:{name}")
