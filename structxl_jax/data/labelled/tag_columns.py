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
_ID_ENDINGS = ("_id", "_idx", "_index", "_no", "_num", "_number", "")
SENTENCE_HEADERS = (*(stem + ending for ending in _ID_ENDINGS for stem in ("sentence", "sent")), "sid")
DOCUMENT_HEADERS = ("document_id", "doc_id", "text_id", "document", "doc")
