"""Between a fine-tuned head's meaning and what transformers' config says of it."""

from typing import Any

from structxl_jax.data.labelled.examples import Head
from structxl_jax.errors import InputError
from structxl_jax.interop.model import LoadedModel


def head_config(model: LoadedModel) -> dict[str, Any]:
    head = head_of(model)
    if head.kind == "span":
        return {}
    if head.kind == "choice":
        return {
            "architectures": [
                f"{'XLNet' if model.config.backbone == 'relative' else 'Bert'}ForMultipleChoice"
            ]
        }
    names = head.labels or (head.label_column,)
    return {
        "id2label": {str(index): name for index, name in enumerate(names)},
        "label2id": {name: index for index, name in enumerate(names)},
        "problem_type": "single_label_classification" if head.labels else "regression",
    }


def head_of(model: LoadedModel) -> Head:
    """A released model with one output is taken for a regression."""
    if model.history and model.history.head:
        return Head.from_json(model.history.head)
    values = model.source_config
    architecture = str(values.get("architectures"))
    if model.params.keys() & {"independent_span", "conditional_span"}:
        return Head("span")
    is_other_task = "TokenClassification" in architecture or "multi_label" in str(values.get("problem_type"))
    if is_other_task or not {"pooler", "classifier"} <= model.params.keys():
        raise InputError(
            f"{model.name} has no head for one class, number, option or answer an example. "
            f"Train one with `structxl finetune --init {model.name}`."
        )
    outputs = len(model.params["classifier"]["bias"])
    if outputs == 1:
        return Head("choice" if "MultipleChoice" in architecture else "regression")
    names = values.get("id2label") or {}
    return Head("classification", tuple(str(names.get(str(n), f"LABEL_{n}")) for n in range(outputs)))
