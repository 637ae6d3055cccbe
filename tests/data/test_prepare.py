import fcntl
import itertools
import os
import random
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from structxl_jax.data.preparing import job, reading
from structxl_jax.data.preparing.job import SeenDocuments
from structxl_jax.data.store import TokenStore
from structxl_jax.errors import InputError
from tests.data.preparing import prepare
from tests.processes import CHECKOUT, PATIENCE_SECONDS
from tests.text.corpora import TOKENIZER, json_lines, make_documents, sentences_of, write
from tests.text.vocabularies import decode

DOCUMENTS = make_documents(120)


def ids_of(documents):
    return [TOKENIZER.encode(sentences) for sentences in sentences_of(documents)]


def stored(split):
    """Documents as lists of sentences of ids."""
    documents = []
    for start, following in itertools.pairwise(split.document_starts(np.arange(split.num_documents + 1))):
        assert split.tokens(following - 1, following)[0] == TOKENIZER.special.eod
        edges = [*split.sentence_starts(start, following), following - 1]
        documents.append([split.tokens(low, high).tolist() for low, high in itertools.pairwise(edges)])
    return documents


def sides(path):
    store = TokenStore.open(path)
    return stored(store.train), stored(store.heldout)


def run(inputs, out, **arguments):
    return prepare([inputs], out, **{"tokenizer": TOKENIZER, "heldout_share": 0.1, "workers": 1} | arguments)


class Interrupted(Exception):
    pass


def interrupt_after(batches):
    seen = itertools.count(1)

    def progress(progress):
        if progress.stage == "Tokenizing" and next(seen) == batches:
            raise Interrupted

    return progress


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(reading, "BATCH_CHARACTERS", 5000)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")  # threads cost more than such batches


@pytest.fixture
def saving_each_batch(monkeypatch):
    monkeypatch.setattr(job, "SAVE_SECONDS", 0)
    monkeypatch.setattr(job, "_WORK_FOR_EACH_SAVE", 0)


@pytest.fixture
def corpus(tmp_path):
    for index in range(4):
        write(tmp_path / f"corpus/{index}.jsonl", json_lines(DOCUMENTS[30 * index : 30 * (index + 1)]))
    return tmp_path / "corpus"


def test_the_store_holds_the_corpus_and_the_report_counts_it(corpus, tmp_path):
    write(corpus / "empty.jsonl", '{"text": " "}\n{"text": null}\n{"broken"\n')
    report = run(corpus, tmp_path / "store", skip_bad_records=True)
    (train, heldout), expected = sides(tmp_path / "store"), ids_of(DOCUMENTS)
    assert train == [document for document in expected if document not in heldout]
    assert heldout == [document for document in expected if document in heldout]
    assert 5 <= len(heldout) <= 22
    assert report == report | {
        "documents": 120,
        "sentences": sum(map(len, expected)),
        "tokens": sum(len(sentence) for document in expected for sentence in document),
        "heldout_documents": len(heldout),
        "unknown_rate": 0,
        "empty_documents": 2,
        "skipped_records": 1,
        "formats": {"jsonl": 5},
    }
    names = {file.name for file in (tmp_path / "store").iterdir()}
    assert names == {"shard-00000", "store.json", "token_counts.npy", "tokenizer"}


@pytest.mark.parametrize("count", [2, 5, 30, 120])
def test_copies_of_a_document_stay_on_one_side(tmp_path, count):
    text = json_lines(DOCUMENTS[:count])
    run(write(tmp_path / "corpus", text + text.replace(" m", "  m")), tmp_path / "store")
    train, heldout = (sum(side, []) for side in sides(tmp_path / "store"))  # noqa: RUF017
    assert train and heldout
    assert not set(map(tuple, train)) & set(map(tuple, heldout))


@pytest.mark.parametrize("count", [1, 2, 3, 10, 40])
@pytest.mark.parametrize("share", [0.001, 0.5])
def test_both_sides_get_whole_sentences_and_none_is_lost(tmp_path, count, share):
    documents = DOCUMENTS[count : 2 * count]
    report = run(write(tmp_path / "corpus", json_lines(documents)), tmp_path / "store", heldout_share=share)
    train, heldout = sides(tmp_path / "store")
    assert train and len(heldout) >= min(count, 3)
    assert sorted(itertools.chain(*train, *heldout)) == sorted(itertools.chain(*ids_of(documents)))
    assert report["documents"] == count


def test_one_document_gives_up_its_tail_and_says_so(tmp_path, caplog):
    book = [[paragraph for document in DOCUMENTS for paragraph in document]]
    report = run(write(tmp_path / "corpus", json_lines(book)), tmp_path / "store")
    (train,), (heldout,) = sides(tmp_path / "store")
    assert [train + heldout] == ids_of(book)
    assert report["heldout_tokens"] == pytest.approx(0.1 * report["tokens"], rel=0.05)
    assert "only the last sentences of 1 document are" in caplog.text


def test_one_sentence_documents_are_held_out_whole_with_a_warning(tmp_path, caplog):
    file = write(tmp_path / "corpus", json_lines([[document[0][:1]] for document in DOCUMENTS[:4]]))
    run(file, tmp_path / "store", heldout_share=0.001)
    assert list(map(len, sides(tmp_path / "store"))) == [2, 2]
    assert "no pair" in caplog.text


@pytest.mark.full
def test_the_store_is_the_same_for_any_number_of_workers(corpus, tmp_path):
    assert run(corpus, tmp_path / "one") == run(corpus, tmp_path / "two", workers=2)
    assert TokenStore.open(tmp_path / "one").fingerprint == TokenStore.open(tmp_path / "two").fingerprint


@pytest.mark.full
def test_a_script_with_no_main_guard_runs_once_when_it_starts_workers(corpus, tmp_path):
    (script := tmp_path / "script.py").write_text(
        "from pathlib import Path\nfrom tests.data.test_prepare import run\n"
        "print('started')\n"
        f"run(Path({str(corpus)!r}), Path({str(tmp_path / 'store')!r}), workers=2)\n"
    )
    environment = os.environ | {"PYTHONPATH": str(CHECKOUT)}
    printed = subprocess.check_output([sys.executable, script], env=environment, timeout=PATIENCE_SECONDS)
    assert printed.split() == [b"started"] and TokenStore.open(tmp_path / "store").train.num_tokens


@pytest.mark.parametrize("count", [3, 7], ids=["by file", "by document"])
def test_shards_of_independent_jobs_are_one_store(corpus, tmp_path, count):
    whole, reports = run(corpus, tmp_path / "whole"), []
    for index in random.Random(0).sample(range(count), count):
        with pytest.raises(InputError, match=r"has not finished|no such token store"):
            TokenStore.open(tmp_path / "store")
        reports.append(run(corpus, tmp_path / "store", shard=(index, count)))
    assert [report["complete"] for report in reports] == [False] * (count - 1) + [True]
    assert sum(report["tokens"] for report in reports) == whole["tokens"]
    assert list(map(sorted, sides(tmp_path / "store"))) == list(map(sorted, sides(tmp_path / "whole")))
    counts = [TokenStore.open(tmp_path / name).token_counts for name in ("store", "whole")]
    np.testing.assert_array_equal(*counts)


def test_jobs_share_the_vocabulary_that_one_job_would_train(corpus, tmp_path):
    stages = []
    run(corpus, tmp_path / "whole", tokenizer=None, vocab_size=310)
    run(corpus, tmp_path / "store", tokenizer=None, vocab_size=310, shard=(1, 2))
    run(corpus, tmp_path / "store", tokenizer=None, vocab_size=310, shard=(0, 2), progress=stages.append)
    store, whole = TokenStore.open(tmp_path / "store"), TokenStore.open(tmp_path / "whole")
    assert store.tokenizer.fingerprint == whole.tokenizer.fingerprint
    assert {each.stage for each in stages} == {"Tokenizing"}


def test_jobs_that_disagree_are_refused(corpus, tmp_path):
    file, out = corpus / "0.jsonl", tmp_path / "store"
    run(file, out, shard=(0, 2))
    with pytest.raises(InputError, match="begun with other inputs, --heldout-share"):
        run(corpus, out, shard=(1, 2), heldout_share=0.2)
    with pytest.raises(InputError, match="given different text"):
        run(write(file, json_lines(DOCUMENTS)), out, shard=(1, 2))


def test_a_shard_has_one_writer(corpus, tmp_path):
    with write(tmp_path / "store/unfinished/shard-00000.lock", "").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(InputError, match="another job is writing"):
            run(corpus, tmp_path / "store")


@pytest.mark.parametrize("count", [1, 3])
def test_deduplication_keeps_one_copy_across_files_and_jobs(corpus, tmp_path, count):
    write(corpus / "9.jsonl", json_lines(DOCUMENTS[::2] + DOCUMENTS[:1] * 2).replace("é", "e\u0301"))
    reports = [run(corpus, tmp_path / "store", deduplicate=True, shard=(i, count)) for i in range(count)]
    assert sum(report["duplicates"] for report in reports) == 62
    assert sorted(itertools.chain(*sides(tmp_path / "store"))) == sorted(ids_of(DOCUMENTS))


def test_seen_documents_agree_with_a_set(tmp_path):
    rng, seen, known = random.Random(0), SeenDocuments(tmp_path / "log", 0), set()
    for _ in range(60):
        digests = [rng.randrange(500).to_bytes(16, "little") for _ in range(rng.randrange(20))]
        expected = [digest not in known and not known.add(digest) for digest in digests]
        assert seen.add(np.array(digests, "S16")).tolist() == expected


@pytest.mark.parametrize("batches", [1, 6, 13, 17])
@pytest.mark.usefixtures("saving_each_batch")
def test_an_interrupted_job_is_no_store_and_continues_where_it_stopped(corpus, tmp_path, batches):
    write(corpus / "1b.jsonl", '{"broken"\n' + json_lines(DOCUMENTS[:20]))
    arguments = {"deduplicate": True, "skip_bad_records": True}
    all_steps, steps, out = [], [], tmp_path / "store"
    expected = run(corpus, tmp_path / "whole", progress=all_steps.append, **arguments)
    with pytest.raises(Interrupted):
        run(corpus, out, progress=interrupt_after(batches), **arguments)
    with pytest.raises(InputError, match="has not finished"):
        TokenStore.open(out)
    for file in [*(out / "shard-00000").iterdir(), out / "unfinished/shard-00000.digests"]:
        write(file, file.read_bytes() + b"\xff" * 21)  # Written after the last save.

    assert run(corpus, out, progress=steps.append, **arguments) == expected
    assert len(steps) == len(all_steps) - batches
    assert TokenStore.open(out).fingerprint == TokenStore.open(tmp_path / "whole").fingerprint


@pytest.mark.usefixtures("saving_each_batch")
def test_mending_a_bad_record_loses_no_work(tmp_path):
    good, steps = json_lines(make_documents(600)), []
    with pytest.raises(InputError, match="line 601"):
        run(write(tmp_path / "corpus", good + '{"broken"\n'), tmp_path / "store")
    assert (
        run(write(tmp_path / "corpus", good), tmp_path / "store", progress=steps.append)["documents"] == 600
    )
    assert len(steps) == 1


@pytest.mark.parametrize("name", ["0.jsonl", "1.jsonl"], ids=["finished file", "current file"])
@pytest.mark.usefixtures("saving_each_batch")
def test_input_that_changed_since_the_interruption_is_read_again(corpus, tmp_path, name):
    with pytest.raises(Interrupted):
        run(corpus, tmp_path / "store", progress=interrupt_after(6))
    write(corpus / name, json_lines(make_documents(30, seed=1)))
    assert run(corpus, tmp_path / "store") == run(corpus, tmp_path / "whole")
    assert sides(tmp_path / "store") == sides(tmp_path / "whole")


def test_nothing_is_overwritten(corpus, tmp_path):
    run(corpus, tmp_path / "store")
    write(tmp_path / "notes/unfinished/novel.txt", "mine")
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    for out in ("store", "corpus", "corpus/0.jsonl", "notes"):
        with pytest.raises(InputError, match="another --out"):
            run(corpus / "1.jsonl", tmp_path / out)
    assert {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()} == before


def test_a_store_inside_the_corpus_is_not_read_and_may_be_moved(corpus, tmp_path):
    assert run(corpus, corpus / "a") == run(corpus, corpus / "b")
    shutil.move(corpus / "a", tmp_path / "moved")
    assert sides(tmp_path / "moved") == sides(corpus / "b")


def test_a_high_unknown_rate_is_reported(tmp_path, caplog):
    report = run(
        write(tmp_path / "corpus", "数学是学科。它很难。\n" * 9), tmp_path / "store", heldout_share=0
    )
    assert report["unknown_rate"] == 1
    assert "100.0% of the tokens are unknown" in caplog.text


def test_chinese_trains_500_pieces_and_loses_nothing(tmp_path, caplog):
    rng = random.Random(0)
    words = ["".join(chr(0x4E00 + rng.randrange(3000)) for _ in range(2)) for _ in range(1500)]
    texts = ["".join(rng.choices(words, 1 / np.arange(1, 1501) ** 0.8, k=20)) + "。" for _ in range(400)]
    file = write(tmp_path / "corpus", "\n".join(texts))
    report = run(file, tmp_path / "store", tokenizer=None, vocab_size=500, heldout_share=0)
    store = TokenStore.open(tmp_path / "store")
    assert decode(store.tokenizer, store.train.tokens(*store.train.document_at(0))) == " ".join(texts)
    assert (report["vocab_size"], report["unknown_rate"]) == (500, 0)
    assert f"{report['byte_rate']:.1%} of the tokens are bytes" in caplog.text


@pytest.mark.full
def test_peak_memory_is_flat_as_the_corpus_grows_tenfold(tmp_path, monkeypatch):
    monkeypatch.setattr("structxl_jax.data.store_writer._BLOCK_TOKENS", 10_000)
    monkeypatch.setattr("structxl_jax.data.preparing.sketches._READ_AT_ONCE", 100)
    monkeypatch.setattr("structxl_jax.files.sources._PEEKED_BYTES", 10_000)
    monkeypatch.setattr("structxl_jax.files.formats._HEAD_CHARACTERS", 10_000)
    monkeypatch.setattr(job, "SAVE_SECONDS", 1000)
    peaks = []
    for index, scale in enumerate((1, 1, 10)):  # The first run fills caches.
        file = write(tmp_path / "corpus", json_lines(make_documents(120 * scale)))
        tracemalloc.start()
        run(file, tmp_path / str(index), heldout_share=0.04)  # memory grows with the held-out documents
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.25 * peaks[1]
