"""A folder's tokenizer as we read it, and our exports in Hugging Face's `tokenizers` and read back."""

import dataclasses
import io
import json
import random
import string

import pytest
import sentencepiece
import tokenizers

from structxl_jax.config.schema import ModelConfig
from structxl_jax.errors import InputError
from structxl_jax.interop.load import load_model, tokenizer_of
from structxl_jax.interop.tokenizer import tokenizer_files
from structxl_jax.text.sentence_piece import XLNET_NORMALIZER, SentencePieceTokenizer
from structxl_jax.text.templates import DOUBLE_SEP
from structxl_jax.text.word_piece import BertNormalizer, WordPieceTokenizer
from tests.interop import folders
from tests.interop.texts import TEXTS, sentences, trained_tokenizer
from tests.text import tokenizer_files as saved
from tests.text.vocabularies import SPECIAL_PIECES

ABSOLUTE, RELATIVE = ModelConfig(), ModelConfig("relative")


def foreign(model_type, normalizer):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(map(normalizer, sentences(400))),
        model_writer=model,
        model_type=model_type,
        vocab_size=130,
        hard_vocab_limit=False,
        control_symbols=["<cls>", "<sep>", "<pad>", "<mask>"],
        user_defined_symbols=["<eop>", ".", "(", ">"],
        minloglevel=2,
    )
    return SentencePieceTokenizer(model.getvalue(), normalizer)


def letters():
    alphabet = sorted(set("".join(TEXTS[:4]) + string.ascii_lowercase) - {" "})
    pieces = [*SPECIAL_PIECES, *alphabet, *(f"##{letter}" for letter in alphabet)]
    return WordPieceTokenizer(pieces, BertNormalizer(lowercase=True, strip_accents=False))


TOKENIZERS = {
    "ours": trained_tokenizer,
    "like XLNet's": lambda: foreign("unigram", dataclasses.replace(XLNET_NORMALIZER, lowercase=True)),
    "bpe": lambda: foreign("bpe", XLNET_NORMALIZER),
    "word piece": letters,
}


@pytest.fixture(scope="module", params=TOKENIZERS)
def pair(request):
    ours = TOKENIZERS[request.param]()
    files = tokenizer_files(ours, RELATIVE)
    return ours, tokenizers.Tokenizer.from_str(files["tokenizer.json"].decode()), files


def test_an_exported_tokenizer_gives_our_ids(pair):
    ours, theirs, *_ = pair
    draw, words = random.Random(0), [*" ".join(TEXTS).split(" "), *" " * 30, "\n"]
    for text in [*TEXTS, *("".join(draw.choices(words, k=8)) for _ in range(200))]:
        assert theirs.encode(text, add_special_tokens=False).ids == ours.encode([text])[0], text


def test_a_pair_is_laid_out_as_the_backbone_was_trained():
    for config, tokens, segments in [
        (ABSOLUTE, "[CLS] a [SEP] b [SEP]", [0, 0, 0, 1, 1]),
        (RELATIVE, "a [SEP] b [SEP] [CLS]", [0, 0, 1, 1, 2]),
    ]:
        theirs = tokenizers.Tokenizer.from_str(tokenizer_files(letters(), config)["tokenizer.json"].decode())
        assert (theirs.encode("a", "b").tokens, theirs.encode("a", "b").type_ids) == (
            tokens.split(),
            segments,
        )


def test_an_exported_tokenizer_reads_back_even_from_tokenizer_json_alone(pair, tmp_path):
    ours, _, files = pair
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    assert tokenizer_of(str(tmp_path)).fingerprint == ours.fingerprint
    (tmp_path / ours.vocabulary_file).unlink()
    again = tokenizer_of(str(tmp_path))
    assert again.gives_same_ids(ours) and again.encode(TEXTS) == ours.encode(TEXTS)
    assert again.is_special.tolist() == ours.is_special.tolist()


def read(folder, backend, **settings):
    return tokenizer_of(str(saved.write_folder(folder, backend, **settings)))


def exported(tokenizer, folder, config=ABSOLUTE, length=None):
    """The file in the library, the settings, and what we read back."""
    folder.mkdir()
    files = tokenizer_files(tokenizer, config, length)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    theirs = tokenizers.Tokenizer.from_buffer(files["tokenizer.json"])
    return theirs, json.loads(files["tokenizer_config.json"]), tokenizer_of(str(folder))


def assert_cuts(tokenizer, text, pieces, out):
    theirs, _, again = exported(tokenizer, out)
    assert tokenizer.pieces(tokenizer.encode([text])[0]) == pieces
    assert theirs.encode(text, add_special_tokens=False).ids == tokenizer.encode([text])[0]
    assert again.fingerprint == tokenizer.fingerprint


def test_a_word_piece_file_keeps_its_normalizer(tmp_path):
    backend = saved.with_nfkc()
    backend.model.save(str(tmp_path))  # vocab.txt, which says nothing of it
    ours = read(tmp_path, backend, tokenizer_class="BertTokenizer", do_lower_case=True)
    assert_cuts(ours, "Café 한국", ["café", "한국"], tmp_path / "out")
    assert not ours.gives_same_ids(read(tmp_path, saved.like_bert()))


def test_a_foreign_unigram_file_keeps_its_accents(tmp_path):
    assert_cuts(read(tmp_path, saved.like_xlm_roberta()), "café", ["▁café"], tmp_path / "out")


@pytest.mark.parametrize("place", ["tokenizer.json", "added_tokens_decoder", "older files"])
def test_markers_and_added_tokens_are_kept_whole(tmp_path, place):
    backend = saved.like_bert()
    size = backend.get_vocab_size()
    backend.model.save(str(tmp_path))
    if place == "tokenizer.json":
        backend.add_special_tokens(["[unused0]"])
        backend.add_tokens(["covid"])
        saved.write_folder(tmp_path, backend)
    elif place == "added_tokens_decoder":
        added = {5: {"content": "[unused0]", "special": True}, size: {"content": "covid", "special": False}}
        (tmp_path / "tokenizer_config.json").write_text(json.dumps({place: added}))
    else:
        (tmp_path / "special_tokens_map.json").write_text('{"additional_special_tokens": ["[unused0]"]}')
        (tmp_path / "added_tokens.json").write_text(json.dumps({"covid": size}))
    ours = tokenizer_of(str(tmp_path))
    assert ours.encode(["[unused0] covid"]) == [[5, size]]
    assert ours.is_special[[5, size]].tolist() == [True, False]
    assert ours.special.sep not in ours.encode(["[SEP]"])[0]
    assert_cuts(ours, "a[unused0] covid", ["a", "[unused0]", "covid"], tmp_path / "out")


def test_tokens_added_to_a_sentence_piece_model_are_kept_whole(tmp_path):
    base = trained_tokenizer()
    exported(base, tmp_path / "in", RELATIVE)
    (tmp_path / "in/tokenizer.json").unlink()
    (tmp_path / "in/added_tokens.json").write_text(json.dumps({"covid": base.size}))
    ours = tokenizer_of(str(tmp_path / "in"))
    assert ours.encode([*TEXTS, "covid"]) == [*base.encode(TEXTS), [base.size]]


def test_an_added_token_without_an_embedding_is_left_out(tmp_path, caplog):
    backend = saved.like_bert()
    backend.add_tokens(["covid", "sars"])
    vocab_size = backend.get_vocab_size() - 1
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert", "vocab_size": vocab_size}))
    ours = read(tmp_path, backend)
    assert (ours.size, ours.vocabulary[-1]) == (vocab_size, "covid")
    assert "'sars', have no embedding" in caplog.text


def test_a_bert_with_a_unigram_file_and_robertas_tokens_loads(tmp_path):
    (folders.write_model(tmp_path, "bert") / "vocab.txt").unlink()
    pieces = [(piece, -1.0) for piece in (*saved.ANGLED, "▁a", "▁b")]
    backend = saved.like_xlm_roberta()
    backend.model = tokenizers.models.Unigram(pieces, unk_id=3)
    model = load_model(saved.write_folder(tmp_path, backend, tokenizer_class="PreTrainedTokenizerFast"))
    ours = model.tokenizer
    row = ours.template_for(model.config).lay_out(ours.encode(["a", "b"]), ours.special)
    assert (row.token_L.tolist(), row.segment_L.any()) == ([0, 5, 2, 2, 6, 2], False)


def test_the_settings_name_special_tokens_and_the_class_gives_a_missing_layout(tmp_path):
    backend = saved.like_roberta()
    backend.post_processor = None
    backend.add_special_tokens(["<blank>"])
    ours = read(tmp_path, backend, tokenizer_class="RobertaTokenizerFast", mask_token={"content": "<blank>"})
    assert (ours.special.mask, ours.template) == (ours.size - 1, DOUBLE_SEP)


def test_an_older_folder_is_read_or_told_how_to_be_saved_again(tmp_path):
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "RobertaTokenizer"}')
    (tmp_path / "sentencepiece.bpe.model").write_bytes(trained_tokenizer().vocabulary_bytes())
    with pytest.raises(InputError, match=r"tokenizer\.json.*save_pretrained"):
        tokenizer_of(str(tmp_path))
    saved.like_roberta().model.save(str(tmp_path))  # vocab.json and merges.txt
    older, newer = tokenizer_of(str(tmp_path)), read(tmp_path / "newer", saved.like_roberta())
    assert (older.fingerprint, older.template) == (newer.fingerprint, newer.template)


@pytest.mark.parametrize("name", saved.FILES)
@pytest.mark.parametrize("config", [ABSOLUTE, RELATIVE, ModelConfig(segment_types=1)])
def test_a_file_is_exported_with_the_models_layout(tmp_path, name, config):
    ours = read(tmp_path, saved.FILES[name]())
    theirs, settings, again = exported(ours, tmp_path / "out", config, length=64)
    texts = [TEXTS[0], "a    b [unused0]"]
    row, pair = ours.template_for(config).lay_out(ours.encode(texts), ours.special), theirs.encode(*texts)
    assert (pair.ids, pair.type_ids) == (row.token_L.tolist(), row.segment_L.tolist())
    assert ("token_type_ids" in settings["model_input_names"]) == (config.segment_types == 2)
    assert (settings["model_max_length"], again.fingerprint) == (64, ours.fingerprint)


def test_a_word_piece_exported_without_segments_comes_back_as_it_was(tmp_path):
    again = exported(letters(), tmp_path / "out", ModelConfig(segment_types=1))[2]
    assert again.fingerprint == letters().fingerprint
