"""Every label, negative and title of a set of pairs is read, or the set is refused."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from structxl_jax.config.schema import LabelledDataConfig, TaskConfig
from structxl_jax.data.labelled.in_memory import InMemory
from structxl_jax.errors import InputError
from structxl_jax.tasks.sets import read_training_sets
from tests.faults.pair_files import SUFFIXES, read, table, texts_of, write_beir, write_rows


def labelled(column, labels, texts="question1,question2"):
    return table(f"{texts},{column}", *((f"asked {n}", f"said {n}", label) for n, label in enumerate(labels)))


@pytest.mark.parametrize("column", ["is_duplicate", "labels", "Label", "grade", "rel", "is_match"])
@pytest.mark.parametrize("labels", [(1, 0, 0), (True, False, False), ("duplicate", "not_duplicate", "No")])
def test_pairs_marked_as_no_match_are_neither_trained_nor_scored_as_matches(column, labels):
    examples, task = read(labelled(column, labels))
    assert task.name == "similarity" and task.targets(examples.rows) == [1, 0, 0]

    examples, task = read(labelled(column, labels), "retrieve")
    scores = task.score(examples.rows, [{"rank": 2}, {"rank": 1}, {"rank": 1}])
    assert (scores["queries"], scores["passages"], scores["mrr"]) == (1, 3, 50)

    examples, task = read(labelled(column, labels, "query,passage"), "rank")
    assert task.targets(examples.rows) == [1, 0, 0]


@pytest.mark.parametrize("task", ["embed", "retrieve"])
@pytest.mark.parametrize(
    ("column", "labels"),
    [
        ("same", [1, 0, 1]),
        ("passage_ok", ["yes", "no", "no"]),
        ("sim", [0.2, 0.9, 0.5]),
        ("human", [0, 3, 2]),
        ("verdict", ["entailment", "neutral", "contradiction"]),
        ("target", ["a", "b", "c"]),
        ("is_valid", [1, 0, 1]),
        ("esci_label", ["E", "S", "I"]),
        ("kind", ["easy", "hard_negative", "easy"]),
        ("match_score", [95, 12, 40]),
        ("y", [1] * 300 + [0]),
    ],
)
def test_a_column_that_looks_like_a_label_is_not_passed_over(task, column, labels):
    rows = labelled(column, labels, "query,passage")
    with pytest.raises(InputError, match=f"label_column={column}.*ignore_columns={column}"):
        read(rows, task)
    assert len(texts_of(rows, task, ignore_columns=column)) == len(rows)


@pytest.mark.parametrize("column", ["qid", "doc_id", "page", "rank", "Unnamed: 0", "chunk_index"])
def test_a_column_that_counts_is_no_label(column):
    assert read(labelled(column, [0, 1, 2]))[1].name == "embedding"


def test_a_search_engines_score_does_not_stand_in_for_the_label():
    rows = table("query,passage,score,label", ("a", "b", 9.5, 0), ("a", "c", 7.5, 1), ("a", "d", 7.0, 0))
    with pytest.raises(InputError, match="label_column=label"):
        read(rows)
    assert read(rows, "rank")[0].label_column == "label"


@pytest.mark.parametrize("task", ["embed", "retrieve", "similarity"])
@pytest.mark.parametrize(
    "rows",
    [
        labelled("label", [0, 1, 2], "sentence1,sentence2"),
        labelled("label", [0, 1, 1], "premise,hypothesis"),
        labelled("label", [3, 17, 5], "query,passage"),
        labelled("label", [0, 1, 1], "title,text"),
    ],
    ids=["nli", "two-way nli", "topics", "a document's class"],
)
def test_numbered_classes_are_similarities_only_if_a_key_says_so(task, rows):
    with pytest.raises(InputError, match=r"may be classes.*task\.target=number.*ignore_columns=label"):
        read(rows, task)
    assert [example.label for example in read(rows, task, "number")[0].rows] == [
        str(record["label"]) for record in rows
    ]


def test_named_classes_are_refused_until_they_are_put_in_order():
    rows = labelled("gold_label", ["entailment", "contradiction", "neutral"])
    with pytest.raises(InputError, match=r"is a class.*label_names"):
        read(rows)
    examples, task = read(rows, target="number", label_names="contradiction,neutral,entailment")
    assert task.targets(examples.rows) == [2, 0, 1]


def test_grades_under_a_name_that_says_so_need_no_key():
    assert read(labelled("relevance", [0, 1, 2]))[1].name == "similarity"
    assert read(labelled("label", [0.5, 1, 2]))[1].name == "similarity"


def test_a_label_that_is_1_everywhere_leaves_plain_pairs():
    rows = labelled("is_duplicate", [1, 1])
    examples, task = read(rows)
    assert task.name == "embedding"
    assert examples.fingerprint == read(rows, ignore_columns="is_duplicate")[0].fingerprint
    with pytest.raises(InputError, match="is 0 for all pairs"):
        read(labelled("is_duplicate", [0, 0]))


def training_sets(train, dev):
    names = InMemory("train", train), dev and InMemory("dev", dev)
    return read_training_sets(*names, TaskConfig("embed"), LabelledDataConfig())


def test_a_dev_sets_labels_and_negatives_count_whatever_the_training_set_has():
    triplets = table("anchor,positive,negative", ("a", "b", "c"))
    sets = training_sets(triplets, labelled("is_duplicate", [0, 1]))
    assert sets.task.score(sets.dev[""].rows, [{"rank": 1}, {"rank": 2}])["mrr"] == 50
    assert training_sets(table("query,passage", ("d", "e")), triplets).dev[""].rows[0].texts == (
        "a",
        "b",
        "c",
    )
    with pytest.raises(InputError, match="may be classes"):
        training_sets(triplets, labelled("label", [0, 1, 2]))
    with pytest.raises(InputError, match="no whole grade"):
        training_sets(triplets, labelled("score", [0.1, 4.5]))


@pytest.mark.parametrize("column", ["positive", "negative"])
def test_marks_under_the_name_of_a_text_are_not_read_as_texts(column):
    rows = labelled(column, [True, False], "query,passage")
    with pytest.raises(InputError, match="only marks"):
        read(rows)
    keys = {"text_columns": "query,passage", "label_column": column}
    assert read(rows, target="number", **keys)[1].name == "similarity"


def test_a_row_of_totals_is_no_pair():
    rows = [*labelled("score", [1, 2]), {"question1": "", "question2": "", "score": 3}]
    with pytest.raises(InputError, match="row 2: both texts are empty"):
        read(rows)
    assert len(texts_of(rows, skip_bad_records=True)) == 2
    with pytest.raises(InputError, match="row 2: this looks like a row of totals"):
        read([*rows[:2], rows[2] | {"question1": "Total"}])


def test_a_distance_is_no_similarity_and_ids_are_no_negatives():
    with pytest.raises(InputError, match="higher the further apart"):
        read(labelled("distance", [0.1, 0.9]), label_column="distance")
    with pytest.raises(InputError, match="the negatives are only marks or ids"):
        read([{"query": "asked", "pos": "said", "neg": [12, 57]}])


def test_a_column_of_empty_texts_gives_no_pairs():
    with pytest.raises(InputError, match='every cell of "question2" is empty'):
        read([row | {"question2": ""} for row in labelled("score", [1, 2])])


def test_of_two_labels_for_one_pair_the_lower_counts():
    rows = table("query,passage,label", ("a", "b", 0), ("a", "b", 1), ("c", "d", 1))
    examples, task = read(rows, "retrieve")
    assert task.score(examples.rows, [{"rank": 1}] * 3)["queries"] == 1


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_question_without_an_answer_is_no_match_in_the_hubs_form_of_squad(suffix, tmp_path):
    answers = [{"text": ["Oslo"], "answer_start": [3]}, {"text": [], "answer_start": []}]
    rows = table("title,context,question,answers", *(("T", "In Oslo", f"q{n}", answers[n]) for n in (0, 1)))
    assert texts_of(write_rows(tmp_path / f"squad{suffix}", rows)) == [("q0", "In Oslo")]


@pytest.mark.parametrize(
    "column",
    [
        "negative",
        "negative_0",
        "negative_33",
        "hard_negative",
        "Hard Negatives",
        "neg",
        "neg2",
        "wrong_answer",
    ],
)
def test_negatives_are_read_in_every_spelling_though_the_first_rows_lack_them(column, tmp_path):
    rows = [{"query": f"q{n}", "positive": "right"} for n in range(300)]
    rows.append({"query": "last", "positive": "right", column: "wrong"})
    assert texts_of(write_rows(tmp_path / "pairs.jsonl", rows))[-2:] == [
        ("q299", "right"),
        ("last", "right", "wrong"),
    ]


def test_all_numbered_negatives_are_read_in_their_order():
    row = {"query": "q", "passage": "p"} | {f"negative_{n}": f"n{n}" for n in reversed(range(40))}
    assert texts_of([row | {"negative_ids": "d7"}]) == [("q", "p", *(f"n{n}" for n in range(40)))]


def test_negatives_under_an_unknown_name_are_refused_until_they_are_named():
    rows = table("query,passage,distractor", ("q", "p", "far off"))
    with pytest.raises(InputError, match="text_columns=query,passage,distractor"):
        read(rows)
    assert texts_of(rows, text_columns="query,passage,distractor") == [("q", "p", "far off")]


@pytest.mark.parametrize(
    ("cell", "negatives"),
    [
        ("['n1', 'n2']", ("n1", "n2")),
        (' ["n1", "n2"]', ("n1", "n2")),
        ("['n1' \"it's\"\n 'n3']", ("n1", "it's", "n3")),
        ("('n1', 'n2')", ("n1", "n2")),
        ("[np.str_('n1'), nan, None]", ("n1",)),
        ("nan", ()),
        ("[]", ()),
        ("", ()),
        ("[deleted]", ("[deleted]",)),
        ("[1, 2]", ("[1, 2]",)),
    ],
)
def test_a_tables_cell_may_hold_a_list_of_negatives(cell, negatives, tmp_path):
    file = write_rows(tmp_path / "pairs.csv", table("query,pos,neg", ("q", "['p1', 'p2']", cell)))
    assert texts_of(file) == [("q", "p1", *negatives), ("q", "p2", *negatives)]


@pytest.mark.parametrize(
    ("column", "cell", "cause"),
    [
        ("negative", "['n1', 'n2, 'n3']", "a list that cannot be read"),
        ("negative", [{"docid": "7"}], 'has no "text"'),
        ("positive", [], "0 passages"),
        ("positive", [{"docid": "7"}], 'has no "text"'),
    ],
)
def test_passages_that_cannot_be_read_are_refused_or_skipped(column, cell, cause):
    good = {"query": "q", "positive": "p"}
    with pytest.raises(InputError, match=f"row 1: .*{cause}"):
        read([good, good | {column: cell}])
    assert texts_of([good, good | {column: cell}], skip_bad_records=True) == [("q", "p")]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_dprs_and_tevatrons_lists_of_objects_are_read(suffix, tmp_path):
    def passages(*texts):
        return [{"title": "T", "text": text, "score": 1.5} for text in texts]

    dpr = {"question": "q", "answers": ["x"], "positive_ctxs": passages("p1", "p2")}
    dpr |= {"negative_ctxs": passages("easy"), "hard_negative_ctxs": passages("hard")}
    tevatron = {"query_id": "1", "query": "q", "positive_passages": passages("p1", "p2")}
    tevatron |= {"negative_passages": passages("hard", "easy")}
    for record in (dpr, tevatron):
        assert texts_of(write_rows(tmp_path / f"pairs{suffix}", [record])) == [
            ("q", "T p1", "T hard", "T easy"),
            ("q", "T p2", "T hard", "T easy"),
        ]


@pytest.mark.parametrize("task", ["retrieve", "rank"])
def test_a_title_goes_before_its_text(task):
    rows = [{"query": "q", "text": "bare", "label": 0}, {"query": "q", "Title": "T", "text": "b", "label": 1}]
    assert texts_of(rows, task) == [("q", "bare"), ("q", "T b")]


def test_a_corpus_has_titles_in_any_case_and_from_any_row(tmp_path):
    folder = write_beir(tmp_path, {"q": "asked"}, {}, [("q", "a", 1), ("q", "b", 1)])
    write_rows(
        folder / "corpus.jsonl", [{"_id": "a", "text": "bare"}, {"_id": "b", "Title": "T", "Text": "b"}]
    )
    assert texts_of(folder / "qrels/test.tsv") == [("asked", "bare"), ("asked", "T b")]


@pytest.mark.parametrize("label", [{}, {"label": 1}], ids=["pairs", "labelled pairs"])
def test_a_passage_and_a_query_stay_on_one_side(label):
    rows = [{"question": f"asked {n // 2}", "context": f"passage {n % 2} {n // 10}"} for n in range(400)]
    rows = [row | dict.fromkeys(label, n % 2) for n, row in enumerate(rows)]
    sets = training_sets(rows, None)
    train, dev = (
        {text for example in examples.rows for text in example.texts}
        for examples in (sets.train, sets.dev[""])
    )
    assert len(sets.dev[""].rows) >= 20 and not train & dev


WORDS = st.lists(
    st.sampled_from(["a", "it's", '"so"', "x,y", "é;", "字", "[1]", "\\n", "7"]), min_size=1, max_size=4
)
TEXTS = WORDS.map(lambda words: "w " + " ".join(words))


@given(st.lists(st.tuples(TEXTS, TEXTS, st.lists(TEXTS, max_size=3)), min_size=2, max_size=5))
def test_triplets_are_the_same_in_every_form(tmp_path_factory, triplets):
    folder = tmp_path_factory.mktemp("forms")
    listed = table("query,positive,negatives", *triplets)
    numbered = [
        {"anchor": query, "positive": right} | {f"negative_{n}": text for n, text in enumerate(wrong)}
        for query, right, wrong in triplets
    ]
    for rows in (listed, numbered):
        for data in (rows, *(write_rows(folder / f"pairs{suffix}", rows) for suffix in SUFFIXES)):
            assert texts_of(data) == [(query, right, *wrong) for query, right, wrong in triplets]


@given(
    st.lists(
        st.tuples(TEXTS, TEXTS, st.integers(1, 120)), min_size=2, max_size=5, unique_by=lambda hit: hit[:2]
    )
)
def test_pairs_are_the_same_examples_with_the_same_scores_in_every_form(tmp_path_factory, ranked):
    folder, pairs = tmp_path_factory.mktemp("forms"), [hit[:2] for hit in ranked]
    rows = table("query,passage", *pairs)
    asked = [{"context": p, "qas": [{"id": str(n), "question": q}]} for n, (q, p) in enumerate(pairs)]
    (folder / "squad.json").write_text(json.dumps({"data": [{"title": "T", "paragraphs": asked}]}))
    queries, passages = ({f"{side}{n}": pair[side] for n, pair in enumerate(pairs)} for side in (0, 1))
    beir = write_beir(folder / "beir", queries, passages, [(f"0{n}", f"1{n}", 1) for n in range(len(pairs))])
    files = [write_rows(folder / f"pairs{suffix}", rows) for suffix in SUFFIXES]
    found = [read(data) for data in (rows, *files, folder / "squad.json", beir / "qrels/test.tsv")]
    assert all([example.texts for example in examples.rows] == pairs for examples, _ in found)
    assert len({examples.fingerprint for examples, _ in found}) == 1
    scores = [task.score(examples.rows, [{"rank": hit[2]} for hit in ranked]) for examples, task in found]
    assert scores == scores[:1] * len(scores)


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "benchmark", "head", "count"),
    [
        ("glue/QQP/train.tsv", "embed", "similarity", 2000),
        ("glue/MRPC/train.tsv", "embed", "similarity", 3668),
        ("glue/STS-B/dev.tsv", "embed", "similarity", 1500),
        ("clue/afqmc/dev.json", "embed", "similarity", 4316),
        ("stsb/stsb-en-test.csv", "similarity", "similarity", 1379),
        ("wikiqa/WikiQA-dev.tsv", "rank", "ranking", 2733),
        ("wikiqa/WikiQA-dev.tsv", "retrieve", "embedding", 2733),
        ("squad/train-v1.1.head.json", "embed", "embedding", 3807),
        ("cranfield/qrels/test.tsv", "embed", "embedding", 1612),
        ("scifact/qrels/test.tsv", "embed", "embedding", 339),
    ],
)
def test_public_sets_need_no_key(name, benchmark, head, count, public_data):
    examples, found = read(public_data / name, benchmark)
    assert (found.name, len(examples.rows)) == (head, count)
