import gzip
import io
import json
import os
import subprocess
import sys
import time

import pytest

from structxl_jax.cli.main import main
from structxl_jax.data.store import TokenStore
from tests.text.corpora import TOKENIZER, json_lines, make_documents, write
from tests.text.vocabularies import decode

CORPUS = json_lines(make_documents(60))


@pytest.fixture
def prepare(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "vocab.txt", TOKENIZER.vocabulary_bytes())
    write(tmp_path / "corpus", CORPUS)

    def run(*words, out="store"):
        code = main(["prepare", *map(str, words), "--out", out, "--json"])
        output, messages = capsys.readouterr()
        return code, json.loads(output) if output else None, messages

    return run


def fingerprint(path):
    return TokenStore.open(path).fingerprint


def test_it_says_what_it_decided_and_reports_the_shape(prepare, tmp_path):
    name = "[bold]my [x] córpus"
    code, report, messages = prepare(
        write(tmp_path / name, gzip.compress(CORPUS.encode())), "--vocab-size", 310
    )
    assert (code, report["documents"], report["vocab_size"]) == (0, 60, 310)
    assert f"{name} as jsonl" in messages
    assert "gzip, UTF-8" in messages
    assert f"{report['tokens']:,}" in messages


@pytest.mark.parametrize("vocabulary", [("--vocab-size", 310), ("--tokenizer", "vocab.txt")])
def test_standard_input_gives_the_store_of_the_file(prepare, monkeypatch, vocabulary):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(CORPUS.encode()))))
    assert prepare("-", *vocabulary, out="piped")[0] == prepare("corpus", *vocabulary)[0] == 0
    assert prepare("corpus", "--tokenizer", "store", out="again")[0] == 0
    assert fingerprint("piped") == fingerprint("store") == fingerprint("again")


@pytest.mark.parametrize("shards", [("0/2", "1/2"), ("1/2", "2/2")])
def test_jobs_may_be_counted_from_0_or_from_1(prepare, shards):
    reports = [prepare("corpus", "--tokenizer", "vocab.txt", "--shard", shard)[1] for shard in shards]
    store = TokenStore.open("store")
    assert (
        sum(each["documents"] for each in reports)
        == store.train.num_documents + store.heldout.num_documents
        == 60
    )


def test_a_terminal_gets_a_bar(prepare, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    code, _, messages = prepare("corpus", "--vocab-size", 310)
    assert code == 0
    assert "60 documents" in messages


@pytest.mark.parametrize(
    ("content", "words", "message"),
    [
        (CORPUS, ["missing"], "missing: no such file"),
        ("", [], "the corpus is empty"),
        (" \n\n", ["--tokenizer", "vocab.txt"], "the corpus is empty"),
        ('{"text": ""}\n', ["--tokenizer", "vocab.txt"], "the corpus is empty"),
        ("Badan lofi.", ["--tokenizer", "vocab.txt"], "--heldout-share 0"),
        ("Hi.", [], "too small"),
        (CORPUS + "{oops\n", [], "corpus, line 61: not valid JSON"),
        (CORPUS, [], "too small for 32000 pieces"),
        (CORPUS, ["--vocab-size", 0], "pass 300 to"),
        (CORPUS, ["--vocab-size", 400, "--tokenizer", "vocab.txt"], "not allowed with"),
        (CORPUS, ["--tokenizer", "corpus"], "not a tokenizer.json"),
        ("Badan lofi.", ["--tokenizer", "corpus"], "not a WordPiece vocabulary"),
        (CORPUS, ["--format", "jsonlines"], "Did you mean jsonl"),
        (CORPUS, ["--encoding", "hex"], "no such encoding"),
        (CORPUS, ["--text-field", "body"], "Pass --text-field text"),
        (CORPUS, ["--shard", "3/2"], "not I/N"),
        (CORPUS, ["--heldout-share", "nan"], "pass a share"),
        (CORPUS, ["--workers", 0], "pass 1 or more"),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else "",
)
def test_wrong_input_gets_one_message_and_leaves_nothing(prepare, tmp_path, content, words, message):
    write(tmp_path / "corpus", content)
    code, report, messages = prepare("corpus", *words)
    assert (code, report, messages.count("error: ")) == (2, None, 1)
    assert message in messages.splitlines()[-1]
    assert not (tmp_path / "store").exists()


def test_a_job_needs_no_jax_and_when_killed_leaves_no_store_and_no_workers_and_continues(
    prepare, tmp_path, monkeypatch
):
    # The job and its workers find this module before the real one.
    write(tmp_path / "modules/jax.py", "raise SystemExit('JAX was imported')")
    path = os.pathsep.join([str(tmp_path / "modules"), *sys.path])
    flags = ["--tokenizer", "vocab.txt", "--workers"]
    # Spaces make the batches, and cost nothing to tokenize.
    block = CORPUS.replace('"}', " " * 10_000 + '"}').encode()
    with subprocess.Popen(
        [sys.executable, "-m", "structxl_jax", "prepare", "-", *flags, "2", "--out", "store"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": path},
    ) as job:
        blocks = 0
        while not (tmp_path / "store/unfinished/shard-00000.json").exists():
            job.stdin.write(block)
            blocks += 1
            time.sleep(0.05)
        job.kill()
        assert b"JAX" not in job.stderr.read()  # Ends only when the workers, which share the pipe, have gone.
    assert not (tmp_path / "store/store.json").exists()

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(block * blocks)))
    code, _, messages = prepare("-", *flags, 1)
    assert (code, "Continuing" in messages) == (0, True)
    assert prepare(write(tmp_path / "corpus", block * blocks), *flags, 1, out="whole")[0] == 0
    assert fingerprint("store") == fingerprint("whole")


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "field", "documents"),
    [
        ("enwiki", None, 2463),
        ("zhwiki", None, 64),
        ("wikitext-2-raw/wiki.valid.raw", None, 60),
        ("wikitext-2-raw/wiki.test.raw", None, 60),
        ("gutenberg", None, 1),
        ("aclImdb/train/[np]*", None, 500),
        ("aclImdb/test", None, 200),
        ("glue/CoLA/train.tsv", "4", 8551),
        ("glue/SST-2/dev.tsv", "sentence", 872),
        ("glue/MRPC/train.tsv", "#2 String", 3668),
        ("glue/STS-B/train.tsv", "sentence2", 5749),
        ("glue/RTE/train.tsv", "sentence1", 2490),
        ("glue/QNLI/dev.tsv", "sentence", 5463),
        ("snli/snli_1.0_dev.jsonl.gz", "sentence1", 10_000),
        ("squad/dev-v1.1.json", "paragraphs.context", 48),
        ("wikiqa/WikiQA-dev.tsv", "Sentence", 2733),
        ("clue/afqmc/dev.json", "sentence1", 4316),
        ("clue/tnews/test_public.json", "sentence", 2010),
    ],
)
def test_public_corpora_prepare_with_no_format_flag(prepare, public_data, name, field, documents):
    words = ["--text-field", field] if field else []
    code, report, _ = prepare(public_data / name, "--tokenizer", public_data / "xlnet/spiece.model", *words)
    assert (code, report["documents"]) == (0, documents)


@pytest.mark.full
def test_a_real_book_gives_sentences_and_not_lines(prepare, public_data):
    prepare(public_data / "gutenberg", "--tokenizer", public_data / "xlnet/spiece.model")
    store = TokenStore.open("store")
    starts = store.train.sentence_starts(0, store.train.num_tokens)
    sentences = [
        decode(store.tokenizer, store.train.tokens(*starts[i : i + 2])) for i in range(len(starts) - 1)
    ]
    assert (
        "One odd contrast between the life of old Thebes or Babylon and modern life was "
        "the absence of coined money." in sentences
    )
    assert sum(sentence[0].islower() for sentence in sentences) < 0.02 * len(sentences)
