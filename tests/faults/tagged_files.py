"""Tagged sentences, written in each form that is read. A sentence is its words and its entities in words."""

import csv
import io
import json
import re

import pyarrow
import pyarrow.parquet

from structxl_jax.config.schema import LabelledDataConfig, TaskConfig
from structxl_jax.data.labelled.reader import read_examples
from structxl_jax.jobs.evaluations.task import score_file
from structxl_jax.tasks.registry import task_for

TYPES = ("LOC", "PER", "work-of-art")
NAMES = ["O", *(f"{place}-{name}" for name in TYPES for place in "BI")]


def saved(folder, name, content):
    if callable(content):
        content(folder / name)
    else:
        (folder / name).write_bytes(content.encode())
    return folder / name


def read(file, labelled=True, **keys):
    finder = task_for(TaskConfig("tag")).column_finder(LabelledDataConfig(**keys))
    return read_examples(file if isinstance(file, str) else str(file), finder, labelled)


def found(file, **keys):
    """Each text, and its entities' texts and types."""
    rows = read(file, **keys).rows
    task = task_for(TaskConfig("tag"))
    task = task_for(TaskConfig("tag"), task.head_for(read(file, **keys), training=False))
    return [
        (example.texts[0], [(example.texts[0][start:end], label) for start, end, label in entities])
        for example, entities in zip(rows, task.targets(rows), strict=True)
    ]


def scored(gold, said, **keys):
    return score_file(str(said), str(gold), {"task.name": "tag"} | {f"data.{k}": v for k, v in keys.items()})


def slashed(*sentences):
    """CoNLL lines, from `Oslo/B-LOC is/O`."""
    return "".join(
        "\n".join(token.replace("/", " ") for token in line.split()) + "\n\n" for line in sentences
    )


def tags(sentence, places="BIIB", form="{place}-{type}", outside="O"):
    """`places` are those of an entity's first, middle and last word, and of one that is alone."""
    words, entities = sentence
    listed = [outside] * len(words)
    for start, end, label in entities:
        placed = places[3] if end - start == 1 else places[0] + places[1] * (end - start - 2) + places[2]
        listed[start:end] = [form.format(place=place, type=label) for place in placed]
    return listed


def iob1(sentence):
    listed = tags(sentence)
    before = ["O", *listed]
    return [t if t[0] != "B" or t[2:] == b[2:] else "I" + t[1:] for t, b in zip(listed, before, strict=False)]


def spans(sentence, size=len):
    words, entities = sentence
    return [
        [size(" ".join([*words[:start], ""])), size(" ".join(words[:end])), label]
        for start, end, label in entities
    ]


def utf16(text):
    return len(text.encode("utf-16-le")) // 2


def columns(line, tagger=tags, above="", top="", gap="\n"):
    def write(sentences):
        return top + gap.join(
            above.format(s=s)
            + "".join(
                line.format(n=n, s=s, word=word, tag=tag) + "\n"
                for n, (word, tag) in enumerate(zip(sentence[0], tagger(sentence), strict=True), 1)
            )
            for s, sentence in enumerate(sentences, 1)
        )

    return write


def scheme(*arguments, **keys):
    return columns("{word}\t{tag}", lambda sentence: tags(sentence, *arguments, **keys))


def lines(record):
    return lambda sentences: "".join(
        json.dumps(record(sentence, " ".join(sentence[0]))) + "\n" for sentence in sentences
    )


def listed(record):
    return lambda sentences: json.dumps(
        [record(sentence, " ".join(sentence[0])) for sentence in sentences], indent=1
    )


def table(header, rows, delimiter=","):
    def write(sentences):
        text = io.StringIO()
        body = [row for number, sentence in enumerate(sentences, 1) for row in rows(sentence, number)]
        csv.writer(text, delimiter=delimiter).writerows([header, *body])
        return text.getvalue()

    return write


def word_rows(header, row, delimiter=","):
    def rows(sentence, number):
        return [row(number, n, *pair) for n, pair in enumerate(zip(sentence[0], tags(sentence), strict=True))]

    return table(header, rows, delimiter)


def keyed(sentence, *keys, size=len):
    return [dict(zip(keys, span, strict=True)) for span in spans(sentence, size)]


def regions(sentence, text):
    return [
        {"start": start, "end": end, "text": text[first:last], "labels": [label]}
        for (start, end, label), (first, last, _) in zip(spans(sentence, utf16), spans(sentence), strict=True)
    ]


def parquet(sentences):
    feature = {"feature": {"names": NAMES, "_type": "ClassLabel"}, "_type": "Sequence"}
    metadata = {"huggingface": json.dumps({"info": {"features": {"ner_tags": feature}}})}
    numbers = [[NAMES.index(tag) for tag in tags(sentence)] for sentence in sentences]
    content = pyarrow.table(
        {"tokens": [sentence[0] for sentence in sentences], "ner_tags": numbers}, metadata=metadata
    )
    return lambda file: pyarrow.parquet.write_table(content, file)


def prodigy(sentence, text):
    tokens = [{"text": m[0], "start": m.start(), "end": m.end()} for m in re.finditer(r"\S+", text)]
    return {
        "text": text,
        "tokens": tokens,
        "spans": keyed(sentence, "start", "end", "label"),
        "answer": "accept",
    }


BLANKS = "\t_" * 6
FORMS = {
    "iob2.conll": scheme(),
    "iob1.txt": columns("{word} {tag}", iob1),
    "ioe.txt": scheme("IIEE"),
    "bioes.tsv": scheme("BIES"),
    "bilou.txt": scheme("BILU"),
    "chars.bmes": scheme("BMES"),
    "bmewo.txt": scheme("BMEW", "{place}_{type}"),
    "suffix.txt": scheme(form="{type}-{place}"),
    "suffix_bioes.txt": scheme("BIES", "{type}_{place}", "0"),
    "small.txt": scheme("biib", outside="o"),
    "zero.txt": scheme(outside="0"),
    "dotted.txt": scheme(form="{place}.{type}"),
    "header.tsv": columns("{word}\t{tag}", top="token\tlabel\n"),
    "conll2003.txt": columns("{word} NNP I-NP {tag}", top="-DOCSTART- -X- -X- O\n\n"),
    "numbered.txt": columns("{n} {word} NNP {tag}"),
    "numbered_unbroken.tsv": columns("{n}\t{word}\t{tag}", gap=""),
    "ids_unbroken.tsv": columns("{s}\t{word}\t{tag}", gap=""),
    "ontonotes.txt": columns("nw/wsj 0 {n} {word} NNP {tag}"),
    "tag_first.txt": columns("{tag}\t{word}"),
    "scores.txt": columns("{word} {tag} 0.93"),
    "multiconer.conll": columns("{word} _ _ {tag}", above="# id 5a{s} domain=en\n"),
    "multiconer2.conll": columns("{word} _ _ {tag}", above="# id 5a{s}\tdomain=en\n"),
    "plus.conllup": columns(
        "{n}\t{word}\tNOUN\t{tag}\t_", top="# global.columns = ID FORM UPOS NAMEDENTITY MISC\n"
    ),
    "eleven.conllu": columns("{n}\t{word}\t_\tNOUN" + BLANKS + "\t{tag}", above="# sent_id = {s}\n"),
    "words.csv": word_rows(["sentence_id", "words", "labels"], lambda s, n, word, tag: [s, word, tag]),
    "words.tsv": word_rows(
        ["id", "sent_id", "token", "ner"], lambda s, n, word, tag: [n, s, word, tag], "\t"
    ),
    "first_id.csv": word_rows(
        ["Sentence #", "Word", "POS", "Tag"],
        lambda s, n, word, tag: [f"Sentence: {s}" * (not n), word, "NN", tag],
    ),
    "documents.csv": word_rows(
        ["doc_id", "sentence_id", "word", "tag"], lambda s, n, word, tag: [s, 0, word, tag]
    ),
    "gaps.csv": table(
        ["Word", "Tag"], lambda sentence, _: [*zip(sentence[0], tags(sentence), strict=True), ("", "")], ";"
    ),
    "bare_gaps.csv": table([], lambda sentence, _: [*zip(sentence[0], tags(sentence), strict=True), ()]),
    "lists.csv": table(["tokens", "ner_tags"], lambda sentence, _: [[sentence[0], tags(sentence)]]),
    "strings.tsv": table(
        ["text", "labels"], lambda sentence, _: [[" ".join(sentence[0]), " ".join(tags(sentence))]], "\t"
    ),
    "spans.csv": table(
        ["text", "label"], lambda sentence, _: [[" ".join(sentence[0]), json.dumps(spans(sentence))]]
    ),
    "words.jsonl": lines(
        lambda sentence, _: {
            "tokens": sentence[0],
            "pos_tags": ["X"] * len(sentence[0]),
            "labels": tags(sentence),
        }
    ),
    "hub.parquet": parquet,
    "doccano.jsonl": lines(
        lambda sentence, text: {"text": text, "label": spans(sentence, utf16), "Comments": []}
    ),
    "doccano_relations.jsonl": lines(
        lambda sentence, text: {
            "text": text,
            "entities": keyed(sentence, "start_offset", "end_offset", "label", size=utf16),
            "relations": [],
        }
    ),
    "capitals.jsonl": lines(
        lambda sentence, text: {"Text": text} | ({"Entities": spans(sentence)} if sentence[1] else {})
    ),
    "prodigy.jsonl": lines(prodigy),
    "spacy.json": listed(
        lambda sentence, text: {
            "text": text,
            "ents": keyed(sentence, "start", "end", "label"),
            "tokens": [{"id": 0}],
        }
    ),
    "spacy_pairs.json": lambda sentences: json.dumps(
        {
            "classes": TYPES,
            "annotations": [[" ".join(sentence[0]), {"entities": spans(sentence)}] for sentence in sentences],
        }
    ),
    "studio.json": listed(
        lambda sentence, text: {
            "data": {"text": text},
            "annotations": [{"result": [{"value": value} for value in regions(sentence, text)]}],
        }
    ),
    "studio_min.json": listed(
        lambda sentence, text: (
            {"text": text, "annotation_id": 1} | ({"ner": regions(sentence, text)} if sentence[1] else {})
        )
    ),
}
