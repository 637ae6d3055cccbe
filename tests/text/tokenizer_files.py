"""Small `tokenizer.json` files of each kind, made by the library alone."""

import functools
import json
import string

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from structxl_jax.text.find_tokenizer import TokenizerExtras, tokenizer_from_json
from tests.interop.texts import TEXTS, sentences, trained_tokenizer

ANGLED = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
SQUARE = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
ENGLISH = ["The cat sat. A dog ran! Then the cat ran.", "“Go,” he said. She didn’t."]


def _copied(make):
    saved = functools.cache(lambda: make().to_str())
    return lambda: Tokenizer.from_str(saved())


def bert_layout(backend, second=1):
    return processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair=f"[CLS] $A [SEP] $B:{second} [SEP]:{second}",
        special_tokens=[(name, backend.token_to_id(name)) for name in ("[CLS]", "[SEP]")],
    )


def _byte_level(special):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=380, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(sentences(100) + ENGLISH * 20, trainer)
    return backend


@_copied
def like_roberta():
    backend = _byte_level(ANGLED)
    backend.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    return backend


@_copied
def like_modernbert():
    backend = _byte_level([])
    backend.normalizer = normalizers.NFC()
    backend.add_tokens(["   ", "|||IP_ADDRESS|||"])
    backend.add_special_tokens(SQUARE)
    backend.add_tokens(["[unused0]"])
    backend.post_processor = bert_layout(backend, second=0)
    return backend


def _letters():
    return sorted(set("".join(TEXTS[:4] + ENGLISH) + string.ascii_letters + "<>/[]0한국") - {" "})


@_copied
def like_xlm_roberta():
    pieces = [(piece, -2.0) for piece in ["▁", "▁café", "▁cat", *_letters()]]
    backend = Tokenizer(models.Unigram([(name, 0.0) for name in ANGLED] + pieces, unk_id=3))
    backend.normalizer, backend.pre_tokenizer = normalizers.NFKC(), pre_tokenizers.Metaspace()
    backend.add_special_tokens(ANGLED)
    backend.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    return backend


@_copied
def like_bert():
    pieces = [
        *SQUARE,
        "[unused0]",
        "café",
        "cafe",
        "한국",
        *_letters(),
        *(f"##{each}" for each in _letters()),
    ]
    backend = Tokenizer(models.WordPiece({piece: index for index, piece in enumerate(pieces)}))
    backend.normalizer, backend.pre_tokenizer = (
        normalizers.BertNormalizer(),
        pre_tokenizers.BertPreTokenizer(),
    )
    backend.add_special_tokens(SQUARE)
    backend.post_processor = bert_layout(backend)
    return backend


def with_nfkc():
    backend = like_bert()
    backend.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
    return backend


FILES = {
    "roberta": like_roberta,
    "modernbert": like_modernbert,
    "unigram": like_xlm_roberta,
    "nfkc": with_nfkc,
}


def write_folder(folder, backend, **settings):
    folder.mkdir(exist_ok=True)
    backend.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


KINDS = [*FILES, "wordpiece", "sentencepiece"]


def tokenizer_of_kind(kind):
    if kind == "sentencepiece":
        return trained_tokenizer()
    return tokenizer_from_json(json.loads(FILES.get(kind, like_bert)().to_str()), TokenizerExtras())
