"""The usual names of the columns of tagged texts."""

WORDS, TAGS, ENTITIES, SENTENCE_ID = "words", "tags", "entities", "sentence_id"
WORD_COLUMNS = (WORDS, "tokens")
PARTS_OF_SPEECH = ("upos", "pos_tags")
TAG_COLUMNS = (TAGS, "ner_tags", "ner", *PARTS_OF_SPEECH)
SPAN_COLUMNS = (ENTITIES, "spans", "ents", "label", "labels", "annotations")

# Of a file with a word a line.
WORD_HEADERS = ("word", "token", *WORD_COLUMNS, "form")
TAG_HEADERS = (
    *("tag", TAGS, "ner_tag", "ner_tags", "ner", "ne", "label", "labels", "entity", "bio", "iob"),
    *("upos", "pos", "pos_tag", "pos_tags"),
)
SENTENCE_HEADERS = tuple(
    stem + ending
    for ending in ("_id", "_idx", "_index", "_no", "_num", "_number", "")
    for stem in ("sentence", "sent")
)
DOCUMENT_HEADERS = ("document_id", "doc_id", "text_id", "document", "doc")
