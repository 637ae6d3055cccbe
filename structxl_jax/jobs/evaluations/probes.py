"""`evaluate --config probes`: scores on held-out text that mean the same whatever the objective was."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from structxl_jax.config.schema import LAYOUT_TOKENS, ProbesConfig
from structxl_jax.data.hashing import Draws, derive
from structxl_jax.data.mixture import WeightedStore, log_frequencies
from structxl_jax.data.objectives.word_order import shuffle
from structxl_jax.data.store import Split, TokenStore
from structxl_jax.errors import InputError
from structxl_jax.inference.text_encoder import TextEncoder
from structxl_jax.interop.model import LoadedModel
from structxl_jax.jobs.evaluations.statistics import fit_ridge, mean_interval, percent_interval, wins

TRIGRAM = 3
SHORTEST = 6  # tokens: anything shorter is a title
_PLACES_AN_EXAMPLE = 10  # tried, before the split is taken to hold no more
_LOOK_AHEAD = 1024  # tokens


def _consecutive(split: Split, count: int, wanted: int) -> Iterator[list[np.ndarray]]:
    """`count` consecutive sentences from each of several seeded places. None is in two of the results."""
    taken: set[int] = set()
    for place in derive("probes", count, np.arange(_PLACES_AN_EXAMPLE * wanted)).tolist():
        start = place % split.num_tokens  # the sentence around it would tend to be a long one
        _, end = split.document_at(start)
        stop = min(end, start + _LOOK_AHEAD)
        bounds = [*split.sentence_starts(start, stop).tolist(), *[end] * (stop == end)][: count + 1]
        if len(bounds) > count and taken.isdisjoint(bounds[:count]) and min(np.diff(bounds)) >= SHORTEST:
            taken.update(bounds[:count])
            yield [split.tokens(*span).astype(np.int32) for span in itertools.pairwise(bounds)]


def sentences(split: Split, wanted: int, longest: int) -> list[np.ndarray]:
    fitting = (sentence for (sentence,) in _consecutive(split, 1, wanted) if len(sentence) <= longest)
    return list(itertools.islice(fitting, wanted))


def pairs(split: Split, wanted: int, longest: int) -> list[list[np.ndarray]]:
    """Every other pair is swapped, from the second on. Each sentence is cut to half of `longest`."""
    found = itertools.islice(_consecutive(split, 2, wanted), wanted)
    return [
        [sentence[: longest // 2] for sentence in pair[:: -1 if index % 2 else 1]]
        for index, pair in enumerate(found)
    ]


def cloze_position(index: int, sentence: np.ndarray) -> int:
    return derive("cloze", index).item() % len(sentence)


def with_a_shuffled_trigram(index: int, sentence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The changed sentence and the trigram's positions. Equal tokens may leave it as it was."""
    position_G = derive("trigram", index).item() % (len(sentence) - TRIGRAM + 1) + np.arange(TRIGRAM)
    draws = Draws(derive("order", index))
    return shuffle(sentence[None], position_G[None, None], np.ones((1, 1), bool), draws)[0], position_G


class ProbeSet:
    """A store's examples. Making it early refuses a store that is too small before anything is trained."""

    def __init__(self, store: TokenStore, config: ProbesConfig) -> None:
        self.store, self.length = store, config.length
        heldout, wanted, room = store.heldout, config.sentences, config.length - LAYOUT_TOKENS
        self.sentences = sentences(heldout, wanted, room + 1) if heldout.num_tokens else []
        self.pairs = pairs(heldout, wanted, room) if self.sentences else []
        self.fit_pairs = pairs(store.train, config.fit_pairs, room)
        changed = (with_a_shuffled_trigram(*each) for each in enumerate(self.sentences))
        self.shuffles = [
            (real, shuffled, position_G)
            for real, (shuffled, position_G) in zip(self.sentences, changed, strict=True)
            if not np.array_equal(real, shuffled)
        ]
        if min(len(self.shuffles), len(self.pairs), len(self.fit_pairs)) < 2:
            raise InputError(
                f"{store.path} has too few consecutive held-out sentences of {SHORTEST} to "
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
    return {"step": model.step or 0} | scores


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
    real_N, shuffled_N = reader.predict(targets)[0].reshape(-1, 2, TRIGRAM).sum(axis=2).T
    return _accuracy("trigram", wins(real_N, shuffled_N), 50.0)


def _cloze(reader: _Reader, examples: ProbeSet) -> dict[str, Any]:
    targets = [
        (sentence, cloze_position(index, sentence)) for index, sentence in enumerate(examples.sentences)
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
