"""`evaluate --config probes`: scores on held-out text that mean the same whatever the objective was."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from structxl_jax.config.schema import LAYOUT_TOKENS, ProbesConfig
from structxl_jax.data.mixture import WeightedStore, log_frequencies
from structxl_jax.data.store import TokenStore
from structxl_jax.errors import InputError
from structxl_jax.inference.text_encoder import TextEncoder
from structxl_jax.interop.model import LoadedModel
from structxl_jax.jobs.evaluations import probe_texts
from structxl_jax.jobs.evaluations.statistics import fit_ridge, mean_interval, percent_interval, wins


class ProbeSet:
    """A store's examples. Making it early refuses a store that is too small before anything is trained."""

    def __init__(self, store: TokenStore, config: ProbesConfig) -> None:
        self.store, self.length = store, config.length
        heldout, wanted, room = store.heldout, config.sentences, config.length - LAYOUT_TOKENS
        self.sentences = probe_texts.sentences(heldout, wanted, room + 1) if heldout.num_tokens else []
        self.pairs = probe_texts.pairs(heldout, wanted, room) if self.sentences else []
        self.fit_pairs = probe_texts.pairs(store.train, config.fit_pairs, room)
        changed = (probe_texts.with_a_shuffled_trigram(*each) for each in enumerate(self.sentences))
        self.shuffles = [
            (real, shuffled, position_G)
            for real, (shuffled, position_G) in zip(self.sentences, changed, strict=True)
            if not np.array_equal(real, shuffled)
        ]
        if min(len(self.shuffles), len(self.pairs), len(self.fit_pairs)) < 2:
            raise InputError(
                f"{store.path} has too few consecutive held-out sentences of {probe_texts.SHORTEST} to "
                f"{room + 1} tokens. Prepare it again with a larger --heldout-share, or raise probes.length."
            )


def require_trained_positions(length: int, trained: int, name: str) -> None:
    """Beyond them, a model with absolute positions would be scored on random embeddings."""
    if length > trained:
        raise InputError(
            f"config: probes.length is {length}, but {name} is trained on {trained} positions. "
            f"Pass --config.probes.length={trained}."
        )


def probe(model: LoadedModel, examples: ProbeSet) -> dict[str, Any]:
    model.require_tokenizer_of(examples.store.path, examples.store.tokenizer)
    model.require_token_head("a probe")
    if not model.config.traits.any_length:
        require_trained_positions(examples.length, model.trained_length, model.name)
    reader = _Reader(model, examples.length)
    scores = _trigram(reader, examples) | _cloze(reader, examples) | _sentence_order(reader, examples)
    return {"step": model.history.step if model.history else 0} | scores


class _Reader:
    """Lays the probes' sentences out as the model expects them."""

    def __init__(self, model: LoadedModel, length: int) -> None:
        self._encoder, self._width = (
            TextEncoder(model, length, None, "auto", window_name="probes.length"),
            model.config.width,
        )
        self._special, self._template = model.tokenizer.special, model.tokenizer.template_for(model.config)

    def predict(self, targets: Sequence[tuple[np.ndarray, int]]) -> tuple[np.ndarray, np.ndarray]:
        (first,) = self._template.starts([0])
        return self._encoder.row_log_probabilities(
            [
                (self._template.lay_out([sentence], self._special), first + position)
                for sentence, position in targets
            ]
        )

    def features(self, pairs: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
        """The last layer's mean over each sentence, and its state at CLS."""
        template, found = self._template, np.zeros((len(pairs), 3, self._width), np.float32)
        rows = [template.lay_out(pair, self._special) for pair in pairs]
        for index, state_LD in self._encoder.row_states(rows):
            lengths = [len(sentence) for sentence in pairs[index]]
            places = zip(template.starts(lengths), lengths, strict=True)
            found[index, :2] = [state_LD[start : start + length].mean(axis=0) for start, length in places]
            found[index, 2] = state_LD[template.pooled_position(len(rows[index].token_L))]
        return found.reshape(len(pairs), -1)


def _accuracy(name: str, outcomes: np.ndarray, baseline: float) -> dict[str, Any]:
    return {
        f"{name}_accuracy": 100 * float(outcomes.mean()),
        f"{name}_accuracy_interval": percent_interval(outcomes),
        f"{name}_accuracy_baseline": baseline,
        f"{name}_examples": len(outcomes),
    }


def _trigram(reader: _Reader, examples: ProbeSet) -> dict[str, Any]:
    """Both sides score the same three tokens, so their frequencies cancel."""
    targets = [
        (sentence, position)
        for real, shuffled, position_G in examples.shuffles
        for sentence in (real, shuffled)
        for position in position_G
    ]
    real_N, shuffled_N = reader.predict(targets)[0].reshape(-1, 2, probe_texts.TRIGRAM).sum(axis=2).T
    return _accuracy("trigram", wins(real_N, shuffled_N), 50.0)


def _cloze(reader: _Reader, examples: ProbeSet) -> dict[str, Any]:
    targets = [
        (sentence, probe_texts.cloze_position(index, sentence))
        for index, sentence in enumerate(examples.sentences)
    ]
    values, is_best = reader.predict(targets)
    answers = np.array([sentence[position] for sentence, position in targets])
    unigram_V = log_frequencies([WeightedStore(examples.store, 1.0)])
    return _accuracy("cloze", is_best, 100 * float(np.mean(answers == unigram_V.argmax()))) | {
        "cloze_loss": -float(values.mean()),
        "cloze_loss_interval": mean_interval(-values),
        "cloze_loss_baseline": -float(unigram_V[answers].mean()),
    }


def _sentence_order(reader: _Reader, examples: ProbeSet) -> dict[str, Any]:
    is_swapped = fit_ridge(reader.features(examples.fit_pairs), np.arange(len(examples.fit_pairs)) % 2)
    outcomes = is_swapped(reader.features(examples.pairs)) == np.arange(len(examples.pairs)) % 2
    return _accuracy("order", outcomes, 50.0)
