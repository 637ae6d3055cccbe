"""Labelled sets that commit 7aadd73 read, split or encoded in another way than a new run does."""

import random

from ..texts import DEEDS, PEOPLE, PLACES, THINGS, write_lines, write_records


def write_texts():
    draw = random.Random(0)
    deeds = draw.sample([(who, deed, thing) for who in PEOPLE for deed in DEEDS for thing in THINGS], 200)
    sentences = [f"The {who} {deed} a {thing}." for who, deed, thing in deeds]
    write_records("corpus", [{"text": " ".join(draw.sample(sentences, 6))} for _ in range(60)])

    # In raw text, no space comes before ")" and ".", nor after "(".
    conll = [
        f"{who} B-PER\n{deed} O\na O\n{thing} O\n( O\n{draw.choice(PLACES)} B-LOC\n) O\n. O\n"
        for who, deed, thing in deeds[:30]
    ]
    write_lines("entities.conll", conll)

    # Four queries share each passage. One passage is longer than the 256 tokens that were read.
    passages = [" ".join(sentences[start : start + (2 if start else 70)]) for start in range(0, 160, 8)]
    pairs = [
        {
            "query": "Who {1} a {2}, the {0}?".format(*deeds[n]),
            "passage": passages[n % len(passages)],
            "negative": sentences[160 + n % 30 : 160 + n % 30 + (3 if n == 5 else 1)],
        }
        for n in range(80)
    ]
    write_records("pairs", pairs)

    # Only `body` was read. Every fifth is longer than the 32 tokens at which it was cut.
    cells = ["tax|law", "tax", "law", "farm|tax", "farm"]
    tickets = [
        f"{draw.choice(PLACES)},{' '.join(sentences[n : n + (1 if n % 5 else 8)])},{cells[n % 7 % 5]}"
        for n in range(40)
    ]
    write_lines("tickets.csv", ["subject,body,label", *tickets])

    # Each cell was one class, and a text could be in the dev set while its copy was trained on.
    topics = [f"{case(sentences[n])},{cells[n % 3]}" for n in range(18) for case in (str, str.upper)]
    write_lines("topics.csv", ["text,label", *topics])
