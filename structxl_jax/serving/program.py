"""What a model's ONNX file computes, as a JAX function of its weights and of a tokenizer's arrays."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from structxl_jax.errors import InputError
from structxl_jax.inference.unlabelled import predicting_task
from structxl_jax.interop.model import LoadedModel
from structxl_jax.interop.tokenizer import input_names
from structxl_jax.models.encoder import Compute, Encoder, with_layers_apart
from structxl_jax.models.functional import take_positions
from structxl_jax.models.pooling import DENSE, pool_slots, project, unit
from structxl_jax.models.streams import Rows
from structxl_jax.serving.graph import Graph, Untranslatable
from structxl_jax.serving.translation import translate
from structxl_jax.tasks.base import FinetuningTask
from structxl_jax.tasks.embedder import Embedder
from structxl_jax.tasks.embedding import pooling_of
from structxl_jax.training.runs.state import Params

# As Optimum, sentence-transformers and Text Embeddings Inference call them.
LOGITS, STATES, VECTOR = "logits", "last_hidden_state", "sentence_embedding"


@dataclass(frozen=True)
class Program:
    model: LoadedModel
    task: FinetuningTask | None  # None: it gives states and vectors

    @classmethod
    def of(cls, model: LoadedModel) -> "Program":
        task = predicting_task(model)
        if task and not task.ends_in_logits:
            raise InputError(f"{model.name} is for {task.title}, which has no ONNX form. Leave --onnx out.")
        return cls(model, task and replace(task, compute=Compute()))

    @property
    def embedder(self) -> Embedder:
        return self.model.embedder or Embedder()

    @property
    def pools(self) -> bool:
        """The file cannot tell where a prompt ends, so it cannot leave one out of its vector."""
        roles = self.embedder.queries, self.embedder.documents
        return self.embedder.pools_prompt or not any(role.prompt for role in roles)

    @property
    def params(self) -> Params:
        params = self.model.params | {DENSE: self.embedder.dense_params}
        if lexical := self.embedder.lexical:
            row_V = np.zeros(self.model.vocab_size, np.int32)  # row 0 is for the pieces with no vector
            row_V[lexical.token_K] = 1 + np.arange(len(lexical.token_K))
            params["lexical"] = {"rows": row_V, "vectors": np.pad(lexical.vector_KD, [(1, 0), (0, 0)])}
        wide = jax.tree.map(lambda x: x if x.dtype == np.int32 else x.astype(np.float32, copy=False), params)
        return with_layers_apart(wide)

    def graph(self) -> Graph:
        longest = self.task.data.length if self.task else self.model.config.fitted_length(2**15)
        shape = jax.export.symbolic_shape(
            "batch_size, sequence_length",
            constraints=["sequence_length >= 2", f"sequence_length <= {longest}"],
        )
        try:
            return translate(self._outputs, self.params, dict.fromkeys(input_names(self.model.config), shape))
        except Untranslatable as error:
            raise InputError(
                f"{self.model.name} needs {error}, which has no ONNX form here. Leave --onnx out."
            ) from error

    def _outputs(
        self, params: Params, input_ids: Array, attention_mask: Array, token_type_ids: Array | None = None
    ) -> dict[str, Array]:
        # Our models read rows that are padded on the right. Where CLS comes last, tokenizers pad on the left.
        may_pad_left = self.model.tokenizer.template_for(self.model.config).cls_last
        place_L, start_B1 = jnp.arange(input_ids.shape[1]), attention_mask.argmax(axis=1)[:, None]

        def moved(values_BL: Array, sign: int) -> Array:
            return take_positions(values_BL, place_L + sign * start_B1) if may_pad_left else values_BL

        present_BL = (
            place_L < attention_mask.sum(axis=1, keepdims=True) if may_pad_left else attention_mask > 0
        )
        segment_BL = jnp.zeros_like(input_ids) if token_type_ids is None else token_type_ids
        rows = Rows(moved(input_ids, 1), moved(segment_BL, 1), present_BL)
        if self.task:
            logits_BNC = self.task.head_logits(params, rows, None)
            return {LOGITS: moved(logits_BNC, -1) if self.task.reads_words else logits_BNC[:, 0]}
        encoded: Any = Encoder(self.model.config, self.model.vocab_size).apply(
            {"params": params["encoder"]}, rows
        )
        states = {STATES: moved(encoded.content_BRD, -1)}
        if not self.pools:
            return states
        return states | {VECTOR: self._vectors(params, rows, encoded.content_BRD)}

    def _vectors(self, params: Params, rows: Rows, state_BLD: Array) -> Array:
        pooling, present_BL = pooling_of(self.embedder), rows.present_BL
        places = jnp.arange(present_BL.shape[1])[None], 0, present_BL.sum(axis=1, keepdims=True)
        pooled_B1D = pool_slots(pooling.modes, state_BLD, present_BL[:, None], *places)
        vector_BD = project(pooling, params[DENSE], pooled_B1D.squeeze(1))
        if not (lexical := self.embedder.lexical):
            return vector_BD
        row_BL = jnp.where(present_BL, params["lexical"]["rows"][rows.token_BL], 0)
        count_BL = (row_BL[:, :, None] == row_BL[:, None]).sum(axis=2)  # a piece counts once
        sum_BD = (params["lexical"]["vectors"][row_BL] / count_BL[..., None]).sum(axis=1)
        return unit(unit(vector_BD) + lexical.weight * unit(sum_BD))
