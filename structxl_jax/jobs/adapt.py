"""`finetune --config adapt`: fits an embedder to documents, with no queries and no labels."""

import dataclasses
import itertools
import logging
from typing import Any

from structxl_jax.config.keys import build, dotted
from structxl_jax.config.resolve import ConfigSource, resolve
from structxl_jax.config.schema import AdaptConfig, LabelledDataConfig
from structxl_jax.config.unused_keys import TRAINING_KEYS, refuse_unused
from structxl_jax.data.labelled.documents import read_corpus
from structxl_jax.data.labelled.records import config_flag
from structxl_jax.errors import InputError, plural
from structxl_jax.files.paths import open_path
from structxl_jax.interop.export import export, require_exportable
from structxl_jax.interop.load import load_model
from structxl_jax.interop.model import LoadedModel
from structxl_jax.interop.staging import require_empty
from structxl_jax.interop.task_heads import trained_head
from structxl_jax.retrieval.corpus import Corpus
from structxl_jax.retrieval.dense import DenseModel
from structxl_jax.tasks import lexical
from structxl_jax.tasks.embedder import Embedder
from structxl_jax.tasks.registry import TASKS
from structxl_jax.training.devices import hosts
from structxl_jax.training.devices.placement import Placement

logger = logging.getLogger(__name__)

_LEAST_PASSAGES = 20


def is_adapting(source: ConfigSource[Any]) -> bool:
    return "task.name" not in source.values and any(key.startswith("adapt.") for key in source.values)


def adapt(source: ConfigSource[AdaptConfig], data: str, init: str, workdir: str) -> dict[str, Any]:
    """Writes a model's folder. A run that was stopped goes on from the vectors that were kept."""
    config = resolve(source)
    refuse_unused(source.meant_to_apply, [(TRAINING_KEYS, False, "training by steps")])
    if not (is_finished := (open_path(workdir) / "config.json").exists()):  # an export writes it last
        require_empty(workdir, "--workdir")
    corpus = Corpus(data, read_corpus(data, build(LabelledDataConfig, dotted(config.data)), config_flag))
    hosts.start_jax()
    model = _as_embedder(load_model(init))
    origin = {
        "model": model.public_name,
        "revision": model.revision,
        "model_fingerprint": model.fingerprint,
        "documents": len(corpus),
        "documents_fingerprint": corpus.fingerprint,
        "weight": config.adapt.weight,
    }
    if is_finished:
        fitted = _finished(workdir, origin)
    else:
        require_exportable(model)
        dense = DenseModel(model, None, config.adapt.dtype, Placement(config.execution))
        fitted = _fitted(model, dense, corpus, origin)
        embedder = dataclasses.replace(dense.embedder, lexical=fitted)
        hosts.on_first_host(lambda: export(dataclasses.replace(model, embedder=embedder), workdir))
    counts = {name: fitted.origin[name] for name in ("documents", "passages")}
    return counts | {"lexical_vectors": len(fitted.token_K), "out": workdir}


def _as_embedder(model: LoadedModel) -> LoadedModel:
    """Any scores in its history would no longer be its own."""
    if (head := trained_head(model)) and TASKS[head.name].has_head:
        raise InputError(
            f"{model.name} has a head for {head.name}. Give an embedder or a pretrained encoder."
        )
    embedder = model.embedder or Embedder(length=model.trained_length)
    return dataclasses.replace(
        model,
        embedder=dataclasses.replace(embedder.with_cosine(), lexical=None),
        history=model.history and dataclasses.replace(model.history, heldout={}),
    )


def _fitted(
    model: LoadedModel, dense: DenseModel, corpus: Corpus, origin: dict[str, Any]
) -> lexical.LexicalVectors:
    index, embedder = dense.index(corpus), dense.embedder
    texts = itertools.chain.from_iterable(
        dense.texts(document, index.span_P2[index.rows(place)].tolist())
        for place, document in enumerate(corpus)
    )
    is_left_out_V = model.tokenizer.is_special.copy()
    is_left_out_V[model.tokenizer.encode([embedder.prepared(embedder.queries.prompt, "")])[0]] = True
    passages = len(index.vector_PD)
    ids = dense.encoder.read_ids(texts, embedder.documents)
    fitted = lexical.fit(index.vector_PD, ids, is_left_out_V, origin["weight"])
    if passages < _LEAST_PASSAGES or not len(fitted.token_K):
        raise InputError(
            f"{corpus.name} has {plural(passages, 'passage')}, in which {model.name} finds "
            f"{plural(len(fitted.token_K), 'piece')} to tell them apart. Give at least {_LEAST_PASSAGES} "
            "different passages, in a language that the model reads."
        )
    return dataclasses.replace(fitted, origin=origin | {"passages": passages})


def _finished(workdir: str, origin: dict[str, Any]) -> lexical.LexicalVectors:
    embedder = load_model(workdir).embedder
    fitted, compared = embedder and embedder.lexical, ("model_fingerprint", "documents_fingerprint", "weight")
    if not fitted or any(fitted.origin.get(k) != origin[k] for k in compared):
        raise InputError(
            f"{workdir} holds another model, or one that was adapted to other documents or with other "
            "settings. Give a new or empty --workdir."
        )
    logger.info("%s has already been adapted to these documents.", workdir)
    return fitted
