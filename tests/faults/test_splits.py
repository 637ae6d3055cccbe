"""No dev example is in training, and no training file is passed over. Nothing here runs a model."""

import hashlib
import json
import random
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from structxl_jax.config.schema import LabelledDataConfig, TaskConfig
from structxl_jax.data.labelled.examples import Example, Examples, Head
from structxl_jax.data.labelled.in_memory import InMemory
from structxl_jax.errors import InputError
from structxl_jax.tasks.sets import StoredSets, read_training_sets

SPELLINGS = [
    lambda text: text,
    str.upper,
    lambda text: text.replace(" ", "  "),
    lambda text: text.replace(" ", "\u00a0"),
    lambda text: unicodedata.normalize("NFD", text),
    lambda text: f'"{text}!"',
    lambda text: f"{text}\u200b.",
]


def read(data, task="classify", dev=None, target="auto", **keys):
    data, dev = (
        InMemory("data", given) if isinstance(given, list) else given and str(given) for given in (data, dev)
    )
    return read_training_sets(data, dev, TaskConfig(task, target), LabelledDataConfig(**keys))


def numbers_in(rows, position=None):
    """Each text that these tests write has a number of its own, which no spelling changes."""
    texts = (
        text
        for example in rows
        for text in (example.texts if position is None else [example.texts[position]])
    )
    return {"".join(filter(str.isdigit, text)) for text in texts}


def text(number):
    return f"the café at number {number} is open"


def reviews(numbers, spell=str):
    return [{"text": spell(text(n)), "label": ["bad", "good"][n % 2]} for n in numbers]


def _span(passage, question, _):
    answer = {"text": passage[:3], "answer_start": 0}
    return {"context": passage, "question": question, "answers": [answer]}


def _tagged(sentence, _, n):
    words = sentence.split()
    return {"tokens": words, "ner_tags": ["B-LOC" if n % 2 else "B-PER", *["O"] * (len(words) - 1)]}


# By task: its config and target, and a record of two texts and the row's number.
TASKS = {
    "classes": ("classify", "auto", lambda a, b, n: {"text": a, "label": "xyz"[n % 3]}),
    "number": ("classify", "number", lambda a, b, n: {"text": a, "score": n / 7}),
    "labels": ("classify", "labels", lambda a, b, n: {"text": a, "label": ["x|y", "y", "x"][n % 3]}),
    "pair": ("classify", "auto", lambda a, b, n: {"premise": a, "hypothesis": b, "label": "xyz"[n % 3]}),
    "tags": ("tag", "auto", _tagged),
    "span": ("squad:v1.1", "auto", _span),
    "choice": (
        "race",
        "auto",
        lambda a, b, n: {"article": a, "question": b, "options": [f"o{n}001", f"o{n}002"], "answer": "A"},
    ),
    "rank": ("rank", "auto", lambda a, b, n: {"query": a, "candidate": b, "relevance": n % 2}),
    "embed": ("embed", "auto", lambda a, b, n: {"query": b, "passage": a}),
    "similarity": ("embed", "auto", lambda a, b, n: {"text1": a, "text2": b, "score": n / 1000}),
}


@pytest.mark.parametrize("task", TASKS)
@settings(max_examples=12, derandomize=True, deadline=None)
@given(seed=st.integers(0, 2**32), count=st.integers(30, 90))
def test_no_dev_examples_text_or_passage_is_in_training(task, seed, count):
    (name, target, record), draw = TASKS[task], random.Random(seed)
    firsts = [n for n in range(100, 100 + count) for _ in range(draw.randint(1, 3))]
    pairs = [(first, draw.randrange(500, 500 + 6 * count)) for first in firsts]
    records = [record(*(draw.choice(SPELLINGS)(text(n)) for n in pair), i) for i, pair in enumerate(pairs)]
    sets = read(records, name, target=target)
    (dev,) = sets.dev.values()
    assert not numbers_in(dev.rows) & numbers_in(sets.train.rows)
    assert len(dev.rows) + len(sets.train.rows) == len(records)
    assert 0.03 < len(dev.rows) / len(records) < 0.3


def test_the_split_follows_the_texts_and_not_their_order_and_shares_each_class():
    records = reviews(range(200))
    (dev,), (shuffled,) = (
        read(ordered).dev.values() for ordered in (records, random.Random(0).sample(records, 200))
    )
    assert numbers_in(dev.rows) == numbers_in(shuffled.rows)
    assert sorted(example.label for example in dev.rows) == ["bad"] * 10 + ["good"] * 10


def test_different_numbers_and_faces_are_not_copies():
    train, dev = ["costs 15", "1 12", ":)", "👍"], ["costs 1.5", "11 2", ":(", "👎"]
    train, dev = ([{"text": text, "label": n % 2} for n, text in enumerate(side)] for side in (train, dev))
    assert len(read(train, dev=dev).dev[""].rows) == 4


def test_a_passage_of_squad_pairs_stays_on_one_side_and_has_a_rival(tmp_path):
    paragraphs = [
        {"context": text(n), "qas": [{"id": f"{n}-{q}", "question": f"why {n}0{q}0?"} for q in range(8)]}
        for n in range(10)
    ]
    (file := tmp_path / "squad.json").write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))
    sets = read(file, "embed")
    held = numbers_in(sets.dev[""].rows, 1)
    assert len(held) == 2
    assert not held & numbers_in(sets.train.rows, 1)


def test_queries_that_chain_all_passages_together_are_still_split():
    records = [{"query": f"q{n}", "passage": text(1000 + n + step)} for n in range(100) for step in (0, 1)]
    sets = read(records, "embed")
    assert len(numbers_in(sets.dev[""].rows, 0)) == 10
    assert not numbers_in(sets.dev[""].rows) & numbers_in(sets.train.rows)
    assert len(sets.train.rows) >= 160


def test_hypotheses_that_chain_all_premises_together_leave_each_premise_on_one_side(caplog):
    caplog.set_level("INFO")
    records = [
        {"premise": text(n), "hypothesis": text(1000 + n + step), "label": "xyz"[step]}
        for n in range(100)
        for step in range(3)
    ]
    sets = read(records)
    assert len(sets.dev[""].rows) == 30
    assert not numbers_in(sets.dev[""].rows, 0) & numbers_in(sets.train.rows, 0)
    assert "held-out examples share a text with training" in caplog.text


def test_a_category_beside_the_text_is_on_both_sides():
    records = [{"text": text(n), "text_pair": f"aspect {n % 20}", "label": n % 3} for n in range(400)]
    sets = read(records)
    assert len(numbers_in(sets.train.rows, 1)) == 20
    assert len(numbers_in(sets.dev[""].rows, 1)) > 10


@pytest.mark.parametrize("is_in_folder", [False, True])
def test_dev_rows_that_training_has_are_left_out_and_counted(is_in_folder, tmp_path):
    train, dev = saved(tmp_path, "train.jsonl", range(40)), tmp_path / "dev.jsonl"
    relabelled = [record | {"label": "bad"} for record in reviews(range(33, 50), str.upper)]
    dev.write_text("".join(json.dumps(record) + "\n" for record in relabelled))
    sets = read(tmp_path) if is_in_folder else read(train, dev=dev)
    assert numbers_in(sets.dev[""].rows) == set(map(str, range(40, 50)))
    assert (sets.dev_counts, len(sets.train.rows)) == ({"left_out_examples": 7}, 40)
    kept = read(train, dev=dev, keep_seen=True)
    assert (kept.dev_counts, len(kept.dev[""].rows)) == ({"seen_examples": 7}, 17)


def test_a_dev_set_that_is_the_training_set_gives_way_to_a_split():
    sets = read(reviews(range(40)), dev=reviews(range(40)))
    assert (len(sets.train.rows), len(sets.dev[""].rows)) == (36, 4)
    assert not numbers_in(sets.dev[""].rows) & numbers_in(sets.train.rows)
    assert sets.dev_counts == {"left_out_examples": 40}


def test_a_given_dev_set_keeps_new_queries_for_known_passages_and_loses_known_queries_whole():
    train = [{"query": f"q{n}", "passage": text(n % 5)} for n in range(20)]
    dev = [{"query": f"Q{n}?", "passage": text(n % 5 + more)} for n in range(18, 25) for more in (0, 7)]
    assert numbers_in(read(train, "embed", dev).dev[""].rows, 0) == set(map(str, range(20, 25)))


@pytest.mark.parametrize(("first", "scored", "key"), [(98, 100, "seen"), (50, 50, "left_out")])
def test_a_benchmarks_dev_set_stays_whole_unless_training_has_much_of_it(first, scored, key):
    train, dev = ([{"sentence": text(n), "label": n % 2} for n in range(at, at + 100)] for at in (0, first))
    sets = read(train, "glue:sst2", dev)
    assert (len(sets.dev[""].rows), sets.dev_counts) == (scored, {f"{key}_examples": 100 - first})


def test_a_resumed_run_keeps_the_columns_and_the_task_that_it_began_with():
    records = [
        {"subject": f"s{n}", "body": text(n), "label": ["tax|law", "tax", "law"][n % 3]} for n in range(30)
    ]
    head = Head("classification", ("law", "tax", "tax|law"), text_columns=("body",), label_column="label")
    rows = [Example("", n, (record["body"],), record["label"]) for n, record in enumerate(records)]
    stored = StoredSets("classify", head, Examples("", rows, ("body",), "label").fingerprint, ["data"], True)
    sets = read_training_sets(InMemory("data", records), None, TaskConfig(), LabelledDataConfig(), stored)
    assert (sets.head, sets.read.train.fingerprint) == (head, stored.fingerprint)
    assert read(records).head != head


def test_the_stored_hashes_are_those_of_the_formats_description():
    def digest(content):
        return hashlib.sha256(content).digest()[:8]

    sets = read([{"text": "Ｔhe  CAFÉ, 1.5!", "label": n} for n in (0, 1)], dev=[{"text": ":)", "label": 0}])
    trained, dev = (digest(digest(text.encode())) for text in ("thecafé1_5", ":)"))
    assert sets.seen_examples.to_bytes() == b"".join(sorted([trained, bytes(255 - byte for byte in dev)]))


def saved(folder, name, numbers):
    records = reviews(numbers)
    lines = map(json.dumps, records)
    if name.endswith(".csv"):
        lines = ["text,label", *(f"{record['text']},{record['label']}" for record in records)]
    (folder / name).write_text("\n".join(lines) + "\n")
    return folder / name


@pytest.mark.parametrize(
    "names",
    [
        ["train.csv", "train_part2.csv"],
        ["train.part1.csv", "train.part2.jsonl", "train.part10.csv"],
        ["Training shard 1.csv", "Training shard 2.csv"],
        [f"train-0000{n}-of-00003-{n}de0fab12cd.jsonl" for n in range(3)],
    ],
)
def test_every_part_of_a_training_set_is_read_in_order(names, tmp_path):
    for part, name in enumerate(names):
        saved(tmp_path, name, range(20 * part, 20 * part + 20))
    for part in range(2):
        saved(tmp_path, f"validation-0000{part}-of-00002.csv", range(100 + 5 * part, 105 + 5 * part))
    sets = read(tmp_path)
    assert [example.texts[0] for example in sets.train.rows] == [text(n) for n in range(20 * len(names))]
    assert len(sets.dev[""].rows) == 10


@pytest.mark.parametrize(
    "other", ["train2.csv", "train_5.csv", "extra_train.csv", "train (1).csv", "trainExtra.csv", "part2.csv"]
)
def test_a_file_with_more_training_examples_is_refused_and_a_sample_is_not(other, tmp_path):
    saved(tmp_path, "train.jsonl", range(50))
    saved(tmp_path, "train.csv", range(50))
    saved(tmp_path, other, range(10, 20))
    assert len(read(tmp_path).read.train.rows) == 50
    saved(tmp_path, other, range(45, 60))
    with pytest.raises(InputError, match=r"has 10 examples that \S+train.jsonl lacks"):
        read(tmp_path)


def test_an_unreadable_training_file_is_refused(tmp_path):
    saved(tmp_path, "train.csv", range(20))
    (tmp_path / "train_2.csv").write_text("one more review,good\nand another,bad\n")
    with pytest.raises(InputError, match=r"train_2.csv may hold more training examples"):
        read(tmp_path)


@pytest.mark.parametrize("form", ["{} Sent from my phone", "RT @ada: {}", "{}<br />"])
def test_near_copies_stay_on_one_side(form):
    random = np.random.default_rng(0)
    texts = [" ".join(map("".join, random.choice(list("abcdefghij"), (30, 6)))) for _ in range(100)]
    sets = read(
        [{"text": text, "label": n % 2} for n, one in enumerate(texts) for text in (one, form.format(one))]
    )
    train, dev = ({example.id // 2 for example in part.rows} for part in (sets.train, sets.dev[""]))
    assert len(dev) == 10
    assert not train & dev


def test_a_missing_shard_is_refused(tmp_path):
    for part in (0, 2):
        saved(tmp_path, f"train-0000{part}-of-00003.csv", range(20 * part, 20 * part + 20))
    with pytest.raises(InputError, match="3 shards, and 2 files"):
        read(tmp_path)
