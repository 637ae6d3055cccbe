"""A held-out document has no near copy in training, and documents that are not copies are left alone."""

import json
import random

import numpy as np
import pytest

from structxl_jax.data.preparing import heldout as heldout_module
from structxl_jax.data.preparing import job, reading, sketches
from structxl_jax.data.store import TokenStore
from tests.data.preparing import prepare
from tests.data.test_prepare import Interrupted, interrupt_after, sides
from tests.text.corpora import WORDS, make_documents, texts_of, write
from tests.text.vocabularies import word_piece_tokenizer

# Each text starts its last sentence with its original's number, which is how a test knows the copies.
NUMBERS = [f"n{number}" for number in range(400)]
TOKENIZER = word_piece_tokenizer([*NUMBERS, *WORDS, *map(str.capitalize, WORDS), ".", ",", '"'])
NUMBER_OF = {ids[0]: number for number, ids in enumerate(TOKENIZER.encode(NUMBERS))}
FOOTER = "Read more at our site. All rights are reserved, and you may unsubscribe at any time."


def originals(count):
    return [
        f"{text} {number}." for text, number in zip(texts_of(make_documents(count)), NUMBERS, strict=False)
    ]


def edited(text):
    words = text.split(" ")
    return " ".join(
        "changed" if place % 25 == 3 and word[-1] != "." else word for place, word in enumerate(words)
    )


def in_chinese(text):
    """A character for each letter, and no spaces."""
    body, number = text.rsplit(" ", 1)
    return "".join(chr(0x4E00 + ord(letter)) for letter in body if letter.isalpha()) + f"。 {number}"


COPIES = {
    "footer": lambda text: f"{text}\n{FOOTER}",
    "header": lambda text: f"Saved on day {len(text)} by a crawler\n{text}",
    "case": lambda text: text[:-6].upper() + text[-6:],
    "edits": edited,
    "punctuation": lambda text: text.replace('"', "“").replace(",", " ;"),
}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(reading, "BATCH_CHARACTERS", 20_000)
    monkeypatch.setattr(sketches, "_READ_AT_ONCE", 70)
    monkeypatch.setattr(heldout_module, "_BLOCK_TOKENS", 5000)
    monkeypatch.setattr("os.fsync", lambda _: None)


def run(folder, texts, out="store", **arguments):
    corpus = folder / "corpus"
    if not corpus.exists():
        for part in range(3):
            share = texts[len(texts) * part // 3 : len(texts) * (part + 1) // 3]
            write(corpus / f"{part}.jsonl", "".join(json.dumps({"text": text}) + "\n" for text in share))
    return prepare(
        [corpus], folder / out, **{"tokenizer": TOKENIZER, "heldout_share": 0.1, "workers": 1} | arguments
    )


def numbers_by_side(store):
    return [
        sorted(
            NUMBER_OF[token]
            for document in side
            for sentence in document
            for token in sentence
            if token in NUMBER_OF
        )
        for side in sides(store)
    ]


@pytest.mark.parametrize("change", COPIES)
def test_near_copies_stay_on_one_side_and_the_share_holds(tmp_path, change):
    texts = originals(300)
    report = run(tmp_path, texts + [COPIES[change](text) for text in texts])
    train, heldout = numbers_by_side(tmp_path / "store")
    assert not set(train) & set(heldout)
    assert sorted(train + heldout) == sorted([*range(300)] * 2)
    assert 30 <= len(heldout) == report["heldout_documents"] <= 90


def test_a_script_without_spaces_has_near_copies_too(tmp_path):
    texts = [in_chinese(text) for text in originals(100)]
    run(tmp_path, texts + [f"转载自本站{text}" for text in texts])
    train, heldout = numbers_by_side(tmp_path / "store")
    assert heldout and not set(train) & set(heldout)


@pytest.mark.parametrize(("count", "copies"), [(2, 2), (3, 2), (8, 3), (30, 2), (12, 20)])
@pytest.mark.parametrize("share", [0.001, 0.02, 0.5])
def test_a_small_corpus_is_topped_up_with_whole_groups(tmp_path, count, copies, share):
    texts = [f"{text}\n{WORDS[copy]}." for copy in range(copies) for text in originals(count)]
    run(tmp_path, texts, heldout_share=share)
    train, heldout = numbers_by_side(tmp_path / "store")
    assert train and heldout and not set(train) & set(heldout)
    assert len(train + heldout) == len(texts)


def test_a_text_with_very_many_copies_is_not_held_out(tmp_path):
    first, *others = originals(200)
    run(tmp_path, [*others, *(f"{first}\nSeen {count} times." for count in range(300))])
    _, heldout = numbers_by_side(tmp_path / "store")
    assert len(heldout) >= 10 and 0 not in heldout


def test_a_chain_of_revisions_is_not_cut(tmp_path):
    words = random.Random(0).choices(WORDS, k=3000)
    revisions = [" ".join(words[start : start + 100]) + " n0." for start in range(0, 2900, 40)]
    run(tmp_path, originals(200)[1:] + revisions)
    train, heldout = numbers_by_side(tmp_path / "store")
    assert heldout and not set(train) & set(heldout)


@pytest.mark.parametrize("repeats", [1, 30], ids=["short", "most of the text"])
def test_a_footer_that_all_share_makes_no_copies(tmp_path, caplog, repeats):
    footer = " ".join(texts_of(make_documents(repeats, seed=1)))[: 150 * repeats]
    run(tmp_path, [f"{text}\n{footer}" for text in originals(300)])
    assert 15 <= len(numbers_by_side(tmp_path / "store")[1]) <= 45
    assert ("will flatter" in caplog.text) == (repeats > 1)


@pytest.mark.full
def test_workers_jobs_and_interruptions_do_not_change_the_sides(tmp_path, monkeypatch):
    monkeypatch.setattr(job, "SAVE_SECONDS", 0)
    monkeypatch.setattr(job, "_WORK_FOR_EACH_SAVE", 0)
    texts = [copy(text) for copy in (str, COPIES["footer"], edited) for text in originals(150)]
    run(tmp_path, texts)
    run(tmp_path, texts, "workers", workers=2)
    with pytest.raises(Interrupted):
        run(tmp_path, texts, "resumed", progress=interrupt_after(4))
    for log in (tmp_path / "resumed/unfinished").glob("*.sketches"):
        write(log, log.read_bytes() + b"\xff" * 200)  # written after the last save
    run(tmp_path, texts, "resumed")
    stores = [TokenStore.open(tmp_path / name) for name in ("store", "workers", "resumed")]
    assert len({store.fingerprint for store in stores}) == 1
    for count in (3, 5):  # by file, and by document
        for index in range(count):
            run(tmp_path, texts, f"of {count}", shard=(index, count))
        found, whole = (list(map(sorted, sides(tmp_path / name))) for name in (f"of {count}", "store"))
        assert found == whole
    train = stores[0].train
    counted = np.bincount(train.tokens(0, train.num_tokens), minlength=TOKENIZER.size)
    np.testing.assert_array_equal(TokenStore.open(tmp_path / "of 5").token_counts, counted)


def test_a_job_that_ended_without_sketches_must_run_again(tmp_path):
    texts = [copy(text) for copy in (str, COPIES["footer"]) for text in originals(100)]
    run(tmp_path, texts, shard=(0, 2))
    for log in (tmp_path / "store/unfinished").glob("*.sketches"):
        log.unlink()
    assert not run(tmp_path, texts, shard=(1, 2))["complete"]
    assert run(tmp_path, texts, shard=(0, 2))["complete"]
    train, heldout = numbers_by_side(tmp_path / "store")
    assert heldout and not set(train) & set(heldout) and len(train + heldout) == 200
