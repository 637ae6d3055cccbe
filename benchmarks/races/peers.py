"""The peers of the pretraining benchmarks: transformers' models, trained on batches from our pipeline."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers

from structxl_jax.config.schema import PretrainConfig
from structxl_jax.data.objectives.batches import PretrainingBatch
from structxl_jax.interop.architecture import write_architecture

_UNSCORED = -100


def _long(values: Any) -> Any:
    return torch.tensor(values).long()


def _masked_inputs(batch: PretrainingBatch) -> dict[str, Any]:
    label_BL = np.full(batch.token_BL.shape, _UNSCORED)
    for scored in (batch.targets, batch.shuffled):
        rows, slots = np.nonzero(scored.weight_BP)
        label_BL[rows, scored.position_BP[rows, slots]] = scored.label_BP[rows, slots]
    arrays = {"input_ids": batch.token_BL, "attention_mask": batch.present_BL, "labels": label_BL}
    return {name: _long(values) for name, values in arrays.items()}


def _paired_inputs(batch: PretrainingBatch) -> dict[str, Any]:
    pairs = {"token_type_ids": _long(batch.segment_BL), "next_sentence_label": _long(batch.relation_B > 0)}
    return _masked_inputs(batch) | pairs


def _permuted_inputs(batch: PretrainingBatch) -> dict[str, Any]:
    rank_BL = _long(batch.rank_BL)
    mapping_BPL = torch.nn.functional.one_hot(_long(batch.targets.position_BP), rank_BL.shape[1]).float()
    hidden_BLL = rank_BL[:, None, :] > (rank_BL - mapping_BPL.sum(1))[:, :, None]
    arrays = {
        "input_ids": batch.token_BL,
        "token_type_ids": batch.segment_BL,
        "labels": batch.targets.label_BP,
    }
    masks = {"perm_mask": hidden_BLL.float(), "target_mapping": mapping_BPL}
    return {name: _long(values) for name, values in arrays.items()} | masks


class SparseBert(transformers.BertForMaskedLM):
    """Predicts at the targets only, as ModernBERT can. Otherwise a tiny BERT's time would go to its head."""

    def forward(self, labels: Any, **inputs: Any) -> Any:
        is_scored = labels != _UNSCORED
        logits = self.cls(self.bert(**inputs).last_hidden_state[is_scored])
        return {"loss": torch.nn.functional.cross_entropy(logits, labels[is_scored])}


# By backbone and whether it has a sentence head.
_MODELS: dict[tuple[str, bool], tuple[Any, Callable[[PretrainingBatch], dict[str, Any]]]] = {
    ("absolute", True): (transformers.BertForPreTraining, _paired_inputs),
    ("absolute", False): (SparseBert, _masked_inputs),
    ("relative", False): (transformers.XLNetLMHeadModel, _permuted_inputs),
    ("rotary", False): (transformers.ModernBertForMaskedLM, _masked_inputs),
}


class Peer:
    """A PyTorch model with the config's shape, dropout, clipping and dtype, and AdamW. Uses a GPU if any."""

    def __init__(self, config: PretrainConfig, vocab_size: int, compiled: bool, device: str = "") -> None:
        model_class, self._inputs_of = _MODELS[config.model.backbone, config.objective.sentence_classes > 0]
        data, self._settings = config.data, config.optimizer
        keys = write_architecture(config.model, vocab_size) | {
            "mem_len": data.memory_length,
            "reuse_len": data.reuse_length,
            "bi_data": data.reversed_rows,
            "use_mems_train": True,
            "sparse_prediction": True,
            **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"]),
        }
        self._device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        self._uses_bfloat16 = config.train.dtype == "bfloat16"
        self.model = model_class(model_class.config_class(**keys)).to(self._device).train()
        self._forward = torch.compile(self.model) if compiled else self.model
        self._memory_inputs: dict[str, Any] = {}
        self._optimizer = torch.optim.AdamW(
            self.model.parameters(),
            betas=(self._settings.beta1, self._settings.beta2),
            eps=self._settings.epsilon,
            weight_decay=self._settings.weight_decay,
            fused=True,
        )

    def inputs(self, batch: PretrainingBatch) -> dict[str, Any]:
        return {name: values.to(self._device) for name, values in self._inputs_of(batch).items()}

    def step(self, batch: PretrainingBatch, rate: float) -> float:
        return self.update(self.inputs(batch), rate)

    def update(self, inputs: dict[str, Any], rate: float) -> float:
        with torch.autocast(self._device, torch.bfloat16, enabled=self._uses_bfloat16):
            outputs = self._forward(**inputs, **self._memory_inputs)
        outputs["loss"].backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), self._settings.clip_norm)
        self._optimizer.param_groups[0]["lr"] = rate
        self._optimizer.step()
        self._optimizer.zero_grad()
        self._memory_inputs = {"mems": outputs["mems"]} if "mems" in outputs else {}
        return float(outputs["loss"].item())
