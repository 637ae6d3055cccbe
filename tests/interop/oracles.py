"""transformers as the oracle. It is imported late, since `make test` runs without it."""

import gzip
import json

import numpy as np
import pytest

import structxl_jax
from structxl_jax.data.mixture import log_frequencies
from structxl_jax.data.objectives.batches import PretrainingBatches
from structxl_jax.data.sampling import HeldoutSampler


def import_peers():
    torch = pytest.importorskip("torch")
    torch.set_num_threads(1)  # idle threads spin, on the cores of the other test workers
    return torch, pytest.importorskip("transformers")


def english(public_data, count):
    lines = gzip.decompress((public_data / "enwiki/AA/wiki_00.gz").read_bytes()).decode().split("\n")
    return [line for line in lines if line and not line.startswith("<")][:count]


def chinese(public_data, count):
    articles = (public_data / "zhwiki/wiki_00").read_text(encoding="utf-8").strip().split("\n")
    return [line for article in articles for line in json.loads(article)["text"].split("\n") if line][:count]


def cut_to_tokens(tokenizer, texts, counts):
    """For each count, the start of another text with that many tokens."""
    long_texts = (text for text in texts if len(tokenizer.encode([text])[0]) > max(counts))
    return [
        text[: tokenizer.encode_with_offsets(text)[1][count - 1, 1]]
        for count, text in zip(counts, long_texts, strict=False)
    ]


def assert_same_states(ours, theirs, texts, tolerance=1e-4):
    """The same ids and the same last layer, with transformers reading one padded batch."""
    torch, transformers = import_peers()
    encoder, tokenizer = structxl_jax.load(ours), transformers.AutoTokenizer.from_pretrained(theirs)
    # XLNet reads segments, though its tokenizer gives them only if asked.
    segments = True if transformers.AutoConfig.from_pretrained(theirs).model_type == "xlnet" else None
    inputs = tokenizer(texts, padding=True, return_tensors="pt", return_token_type_ids=segments)
    with torch.no_grad():
        hidden = transformers.AutoModel.from_pretrained(theirs)(**inputs).last_hidden_state
    present, errors = inputs["attention_mask"].bool(), []
    for row, (tokens, state) in enumerate(zip(encoder.tokens(texts), encoder.states(texts), strict=True)):
        assert tokens == tokenizer.convert_ids_to_tokens(inputs["input_ids"][row][present[row]].tolist())
        errors.append(np.abs(state - hidden[row][present[row]].numpy()).max())
    print(f"largest difference from transformers: {np.max(errors):.1e}")
    assert np.max(errors) < tolerance


def masked_loss(name, config, source):
    """transformers' loss over the held-out batches of a run with this config."""
    torch, transformers = import_peers()
    reference = transformers.AutoModelForMaskedLM.from_pretrained(name)
    lanes = HeldoutSampler(source.store, config)
    batches = PretrainingBatches(lanes, config, source.store.tokenizer, log_frequencies([source]))
    total = count = 0
    for step in range(lanes.sequence_windows):
        batch = batches(step, np.arange(lanes.sequence_count))
        rows, slots = np.nonzero(batch.targets.weight_BP)
        labels = np.full(batch.token_BL.shape, -100)
        labels[rows, batch.targets.position_BP[rows, slots]] = batch.targets.label_BP[rows, slots]
        inputs = {"input_ids": batch.token_BL}
        inputs |= {"token_type_ids": batch.segment_BL} if config.model.traits.embeds_segments else {}
        inputs |= {"attention_mask": batch.present_BL, "labels": labels}
        with torch.no_grad():
            loss = reference(**{key: torch.tensor(value).long() for key, value in inputs.items()}).loss
        total, count = total + loss.item() * len(rows), count + len(rows)
    return total / count, count
