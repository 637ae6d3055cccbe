"""The files that the manual's commands read: made of the public data, or small and made up."""

import csv
import gzip
import json
import keyword
import re
import shutil
from pathlib import Path

from structxl_jax.data.demo_corpus import demo_documents

INTENTS = ["cancel_transfer", "declined_transfer", "failed_transfer", "pending_transfer", "transfer_timing"]
ENTITY_TYPES = ["corporation", "creative-work", "group", "location", "person", "product"]
WORDS = keyword.kwlist


def write_table(name, rows):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def write_lines(name, records):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))


def write_entities(name, words, labels):
    names = dict(zip(labels, ["Python", "string", "class", "file", "object", "module"], strict=False))
    sentences = (
        f"The\tO\n{word}\tO\nin\tO\n{names[label]}\tB-{label}\nworks\tO\n\n"
        for word in words
        for label in labels
        if word != "class"
    )
    Path(name).write_text("".join(sentences))


def write_corpus():
    Path("corpus").mkdir()
    documents = list(demo_documents())
    for number, text in enumerate(documents):
        Path(f"corpus/{number}.txt").write_text(text, encoding="utf-8")
    with gzip.open("crawl.jsonl.gz", "wt") as file:
        file.writelines(json.dumps({"text": text.lower()}) + "\n" for text in documents[:100])


def write_from_public_data(data):
    write_corpus()
    for name, source in [("tickets.csv", "train"), ("test-tickets.csv", "test")]:
        write_table(name, [("text", "label"), *(row for row in _banking(data, source) if row[1] in INTENTS)])
    tickets = [("I sent the rent to the wrong account, please stop it", "Ana"), ("How long to Spain?", "Ben")]
    write_table("new-tickets.csv", [("text", "sender"), *tickets])
    write_bank(*(_banking(data, part) for part in ("train_10", "train", "test")))
    shutil.copy(data / "wnut17/wnut17train.conll", "train.conll")
    shutil.copy(data / "wnut17/emerging.test.annotated", "test.conll")
    shutil.copytree(data / "swahili", "swahili/text", ignore=shutil.ignore_patterns("ner"))
    for part, every in [("train", 10), ("dev", 1), ("test", 1)]:
        sentences = gzip.decompress((data / f"swahili/ner/{part}.txt.gz").read_bytes()).strip().split(b"\n\n")
        Path(f"swahili/{part}.conll").write_bytes(b"\n\n".join(sentences[::every]) + b"\n")
    Path("notes.txt").write_text("Just met Maria Lopez in Chicago\n")
    write_table(
        "pairs.csv", [("query", "passage"), *_answering_sentences(data / "squad/train-v1.1.head.json")]
    )
    pairs = list(_answering_sentences(data / "squad/dev-v1.1.json"))[:1000]
    write_table("test-pairs.csv", [("query", "passage"), *pairs])
    write_table("documents.csv", [("text",), *dict.fromkeys((passage,) for _, passage in pairs)])
    with gzip.open(data / "cranfield/corpus.jsonl.gz", "rt") as file:
        reports = [(r["title"], r["text"].removeprefix(r["title"]).strip()) for r in map(json.loads, file)]
    queries = [
        json.loads(line)["text"] for line in (data / "cranfield/queries.jsonl").read_text().splitlines()
    ]
    judged = [line.split() for line in (data / "cranfield/qrels/test.tsv").read_text().splitlines()[1:]]
    write_reports(reports, queries, judged)


def _banking(data, part):
    with gzip.open(data / f"banking77/{part}.csv.gz", "rt") as file:
        return list(csv.reader(file))[1:]


def write_bank(labelled, unlabelled, test):
    Path("bank").mkdir()
    write_table("bank/labelled.csv", [("text", "label"), *labelled])
    write_table("bank/test.csv", [("text", "label"), *test])
    Path("bank/unlabelled.txt").write_text(
        "".join(" ".join(text.split()) + "\n" for text, _ in unlabelled), "utf-8"
    )


def write_reports(reports, queries, judged):
    """Reports and queries are numbered from 1."""
    for folder in ("reports/corpus", "reports/qrels"):
        Path(folder).mkdir(parents=True)
    for number, (title, text) in enumerate(reports, 1):
        Path(f"reports/corpus/{number}.txt").write_text(f"{title}\n\n{text}\n")
    write_table("reports/queries.csv", [("id", "text"), *enumerate(queries, 1)])
    rows = [(query, f"{report}.txt", grade) for query, report, grade in judged]
    write_table("reports/qrels/test.csv", [("query_id", "doc_id", "relevance"), *rows])


def _answering_sentences(file):
    """Each question of a SQuAD file, with the sentence in which its answer starts."""
    for article in json.loads(file.read_text())["data"]:
        for paragraph in article["paragraphs"]:
            for question in paragraph["qas"]:
                text, start = paragraph["context"], question["answers"][0]["answer_start"]
                yield question["question"], text[:start].rpartition(". ")[2] + text[start:].partition(". ")[0]


def write_made_up():
    """With the same columns and labels, and so easy that a tiny model learns them."""
    write_corpus()
    cues = dict(zip(INTENTS, ["It works", "An error", "No file", "The list", "A module"], strict=True))
    train, test = (
        [(f"{cues[i]} {word}", i) for word in words for i in INTENTS] for words in (WORDS[:30], WORDS[30:])
    )
    write_table("tickets.csv", [("text", "label"), *train])
    write_table("test-tickets.csv", [("text", "label"), *test])
    write_bank(train, train, test)
    write_table("new-tickets.csv", [("text", "sender"), *((f"{cue} here", "Ana") for cue in cues.values())])
    for name, words in [("train.conll", WORDS[:30]), ("test.conll", WORDS[30:])]:
        write_entities(name, words, ENTITY_TYPES)
    Path("swahili/text").mkdir(parents=True)
    prose = re.findall(r"[A-Z][a-z]* [\w ,]{20,120}\.", " ".join(demo_documents()))
    Path("swahili/text/sentences.txt").write_text("\n".join(prose), encoding="utf-8")
    for part, words in [("train", WORDS[:8]), ("dev", WORDS[8:12]), ("test", WORDS[12:16])]:
        write_entities(f"swahili/{part}.conll", words, ["DATE", "LOC", "ORG", "PER"])
    Path("notes.txt").write_text("The break in Python works\n")
    for name, question in [("pairs.csv", "what is"), ("test-pairs.csv", "what was")]:
        pairs = [(f"{question} {word}", f"The {word} is described here.") for word in WORDS]
        write_table(name, [("query", "passage"), *pairs])
    write_table("documents.csv", [("text",), *((text,) for pair in pairs for text in pair)])
    reports = [(f"On {word}", " ".join(prose[n : n + 1 + n % 9])) for n, word in enumerate(WORDS)]
    write_reports(reports, [f"what is {word}" for word in WORDS], [(n, n, 1) for n in range(1, len(WORDS))])
    Path("blimp").mkdir()
    write_lines("blimp/order.jsonl", [{"sentence_good": "It is a list.", "sentence_bad": "Is list it a."}])
    question = {"id": "q", "question": "What is it?", "answers": [{"text": "list", "answer_start": 8}]}
    squad = {"data": [{"paragraphs": [{"context": "It is a list.", "qas": [question]}]}]}
    Path("dev-v2.0.json").write_text(json.dumps(squad))
    Path("answers.json").write_text(json.dumps({"q": "list"}))
