"""Corpora and labelled files on an emulated bucket. test_sources.py runs this where only loopback exists."""

import gzip
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[3]))

from tests.training.bucket_emulator import emulated_bucket, hurry

FILES = {
    "corpus/a.txt.gz": gzip.compress(b"It rained."),
    "corpus/more/b.jsonl": b'{"text": "It snowed."}\n',
    "corpus/README.md": b"Not text.",
    "table.csv": b"text,label\ngood,pos\n",
    "classes/neg/1.txt": b"bad",
    "classes/pos/1.txt": b"good",
}


def scenario(emulator):
    from structxl_jax.data.labelled.records import Reading, read_records
    from structxl_jax.errors import InputError, StructXLError
    from structxl_jax.files.faults import Faults
    from structxl_jax.files.paths import open_path
    from structxl_jax.files.sources import find_sources, open_bytes
    from tests.data.preparing import prepare
    from tests.text.corpora import TOKENIZER, read

    def labelled(name):
        records = read_records(f"gs://bucket/{name}", Reading(lambda cells: 2 * ("text" in cells)))
        return [(record.fields["text"], record.fields["label"]) for record in records]

    hurry()
    for name, content in FILES.items():
        (open_path("gs://bucket") / name).write_bytes(content)
    assert read("gs://bucket/corpus")[0] == [["It rained."], ["It snowed."]]
    assert read("gs://bucket/corpus/*.gz")[0] == [["It rained."]]
    assert prepare(["gs://bucket/corpus/"], "store", tokenizer=TOKENIZER, heldout_share=0)["documents"] == 2
    assert labelled("table.csv") == [("good", "pos")]
    assert labelled("classes") == [("bad", "neg"), ("good", "pos")]
    for reader in (lambda name: read(f"gs://bucket/{name}"), labelled):
        with pytest.raises(InputError, match="gs://bucket/gone: no such file"):
            reader("gone")

    (open_path("gs://bucket") / "large").write_bytes(b"a" * 60_000_000)  # more than one request's worth
    with open_bytes(*find_sources(["gs://bucket/large"]), Faults("large", skip=False)) as (stream, _):
        emulator.cuts_off = lambda request: True
        with pytest.raises(StructXLError, match="cannot be used just now") as outage:
            stream.read()
    assert outage.value.exit_code == 1


if __name__ == "__main__":
    with emulated_bucket() as started:
        scenario(started)
