"""A run directory as a model."""

from typing import Any

from etils import epath

from structxl_jax.config import ModelConfig, build
from structxl_jax.data.labelled.examples import Head
from structxl_jax.interop.embedder import embedder_files, read_embedder
from structxl_jax.interop.folder import ModelFolder
from structxl_jax.interop.model import History, LoadedModel
from structxl_jax.runs.logs import METRICS, heldout_scores, read_lines
from structxl_jax.runs.run import Run
from structxl_jax.tasks.embedder import Embedder
from structxl_jax.tasks.embedding import DENSE, with_learned_dense
from structxl_jax.tasks.kinds import KINDS

INIT_FACT = "init"  # among a run's facts: the model that it started from
HEAD_FACT = "head"  # of a fine-tuning run: what its outputs mean
EMBEDDER = "embedder"  # the folder in which a run keeps its sentence-transformers files


def load_run(name: str, path: epath.Path, step: int | None) -> LoadedModel:
    run = Run(path)
    step, params = run.params(step)
    base = run.facts.get(INIT_FACT, {"name": None, "revision": None})
    head = run.facts.get(HEAD_FACT)
    if head:
        params, finished = KINDS[head["kind"]].finished(params, Head.from_json(head))
        head = head | {"mean": finished.mean, "scale": finished.scale}
    is_folder = base["name"] and not base["revision"]
    history = History(
        step,
        run.config_values,
        data=[
            {"name": epath.Path(s.path).name, "fingerprint": s.fingerprint, "weight": s.weight}
            for s in run.sources
        ],
        heldout=_scores_at(path / METRICS, step),
        base_model=epath.Path(base["name"]).name if is_folder else base["name"],
        base_revision=base["revision"],
        head=head,
        base_length=base.get("trained_length"),
    )
    config = build(ModelConfig, run.config_values["model"])
    params, embedder = dict(params), embedder_of_run(name, path, config) if head else None
    if embedder and DENSE in params:
        embedder = with_learned_dense(embedder, params.pop(DENSE))
    return LoadedModel(
        name,
        config,
        run.tokenizer(),
        params,
        history=history,
        embedder=embedder,
        score_activation=base.get("score_activation") if head and KINDS[head["kind"]].one_number else None,
    )


def kept_embedder(embedder: Embedder | None, config: ModelConfig) -> dict[str, bytes]:
    """Its files, by their paths in a run."""
    files = embedder_files(embedder, config.width) if embedder else {}
    return {f"{EMBEDDER}/{name}": content for name, content in files.items()}


def embedder_of_run(name: str, path: epath.Path, config: ModelConfig) -> Embedder | None:
    return read_embedder(ModelFolder(name, path / EMBEDDER), config.max_positions)


def _scores_at(metrics: epath.Path, step: int) -> dict[str, Any]:
    return next((heldout_scores(line) for line in reversed(read_lines(metrics)) if line["step"] == step), {})
