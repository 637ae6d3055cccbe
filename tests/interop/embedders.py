"""sentence-transformers' folders, written by hand in the form that its releases save."""

import json

from tests.interop.folders import tensors, without, write_model


def write_json(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(content))


def update_json(file, **changes):
    write_json(file, json.loads(file.read_text()) | changes)


def write_embedder(folder, last=("sentence_transformers.models.Normalize",), encoder=(), **settings):
    """It pools CLS, which the mean of a plain encoder is easily told from, and reads 12 tokens."""
    write_model(folder, "bert", without(tensors("bert"), "cls."))
    types = ["sentence_transformers.models.Transformer", "sentence_transformers.models.Pooling", *last]
    paths = ["", *(f"{n}_{module.rpartition('.')[2]}" for n, module in enumerate(types[1:], 1))]
    listed = [{"idx": n, "name": str(n), "path": paths[n], "type": module} for n, module in enumerate(types)]
    write_json(folder / "modules.json", listed)
    pooling = {"word_embedding_dimension": 16, "pooling_mode_cls_token": True}
    write_json(folder / "1_Pooling/config.json", pooling)
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": 12, **dict(encoder)})
    write_json(folder / "config_sentence_transformers.json", settings)
    return folder


def write_cross_encoder(folder, **settings):
    named = without(tensors("bert"), "cls.")
    head = {"classifier.weight": named["bert.pooler.dense.weight"][:1]}
    head["classifier.bias"] = named["bert.pooler.dense.bias"][:1]
    write_model(folder, "bert", named | head, architectures=["BertForSequenceClassification"], num_labels=1)
    module = {"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}
    write_json(folder / "modules.json", [module])
    write_json(folder / "sentence_bert_config.json", {"transformer_task": "sequence-classification"})
    write_json(folder / "config_sentence_transformers.json", {"model_type": "CrossEncoder", **settings})
    return folder
