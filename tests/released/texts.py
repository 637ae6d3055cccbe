"""The files that the fixtures were made from: made-up stories of a village, and labels for them."""

import json
import random
import string
from pathlib import Path

PEOPLE = ["keeper", "miller", "baker", "pilot", "weaver", "doctor", "farmer", "Ada", "Bruno", "Zoë"]
DEEDS = ["mends", "sold", "paints", "found", "carries", "lost", "counts", "washed"]
THINGS = ["lamp", "rope", "boat", "basket", "letter", "wheel", "clock", "coat"]
PLACES = ["river", "harbour", "café", "bridge", "market", "orchard"]
OPENINGS = ["First", "Then", "Later", "Soon", "Again", "Finally"]
VERDICTS = {"good": ["fine", "sturdy"], "bad": ["broken", "rusty"], "plain": ["usual", "grey"]}


def write_texts():
    pick = random.Random(0).choice

    def story():
        person, place = pick(PEOPLE), pick(PLACES)
        ends = ["", f" near the {place}", f" for {pick(range(2, 10))} days"]
        return " ".join(
            f"{word} the {person} {pick(DEEDS)} a {pick(THINGS)}{pick(ends)}." for word in OPENINGS
        )

    write_records("corpus", [{"text": story()} for _ in range(100)])
    reviews = [
        f"The {pick(PEOPLE)} {pick(DEEDS)} a {pick(words)} {pick(THINGS)}.,{label}"
        for label, words in [*VERDICTS.items()] * 30
    ]
    write_lines("reviews.csv", ["text,label", *reviews])

    words = PEOPLE + DEEDS + THINGS + PLACES + OPENINGS + [w for own in VERDICTS.values() for w in own]
    letters = string.ascii_lowercase + string.digits
    pieces = [word.lower() for word in words if word.isascii()] + [
        "the",
        "near",
        "for",
        "days",
        ".",
        *letters,
    ]
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    write_lines("vocab.txt", special + pieces + [f"##{letter}" for letter in letters])

    ranked = [
        {"query": "Who mends?", "candidate": own, "relevance": n % 2} for n, own in enumerate(PEOPLE[:3])
    ]
    pairs = [{"sentence1": "A lamp.", "sentence2": own, "label": n + 0.5} for n, own in enumerate(THINGS[:3])]
    questions = [{"context": "Ada lost a coat.", "question": "Who lost a coat?", "answers": "Ada"}]
    numbers = [{"prediction": number} for number in (0.2, 0.1, 0.7)]
    spans = [{"prediction": "Ada lost", "span": "Ada lost", "no_answer_score": -1.0}]
    for name, *sides in [
        ("ranked", ranked, numbers),
        ("pairs", pairs, numbers),
        ("questions", questions, spans),
    ]:
        for ending, records in zip(["", "-predicted"], sides, strict=True):
            write_records(name + ending, [{"id": f"n{n}"} | own for n, own in enumerate(records)])


def write_records(name, records):
    write_lines(f"{name}.jsonl", [json.dumps(record, ensure_ascii=False) for record in records])


def write_lines(name, lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
