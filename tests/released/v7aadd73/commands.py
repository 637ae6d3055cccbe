"""The commands with which commit 7aadd73 made these fixtures. The same words resume them."""

from pathlib import Path

import structxl_jax

from ..commands import PROBES, SHORT, TEXTS, keys

FIXTURES = Path(__file__).with_name("fixtures")

_SHAPE = keys("model.width=16", "model.inner_width=16", "model.layers=2", "model.layer_pattern=LG")
# At the shipped rate, so few steps would leave too little trace in the weights.
_QUICK = keys("train.batch_size=8", "data.buckets=1", "optimizer.learning_rate=5e-3")
_FINETUNE = f"finetune --init structxl2-export {_QUICK}"

# By folder. A signal stopped each of them halfway, and each was then exported.
TRAINING = {
    "structxl2": f"pretrain --config structxl2:tiny --data store {SHORT} {_SHAPE}",
    "tag": f"{_FINETUNE} --config tag --data entities.conll",
    "embed": f"finetune --init embedder {_QUICK} --config embed --data pairs.jsonl",
    "labels": f"{_FINETUNE} --config classify --data tickets.csv {keys('task.target=labels')}",
    "classes": f"{_FINETUNE} --config classify --data topics.csv",
}
# A sweep and a comparison, which read the files above. A signal stopped the second trial of each.
TRIAL_FIXTURES = Path(__file__).with_name("trials") / "fixtures"
_GRID = keys("sweep.learning_rates=5e-3,1e-3", "sweep.epochs=3", "sweep.dropouts=0.1", "sweep.seeds=1")
_VARIANTS = f"{SHORT} {_SHAPE} {PROBES} {keys('compare.seeds=1')}"
TRIALS = {
    "sweep": "sweep --init structxl2-export --config classify --data topics.csv "
    f"{keys('train.batch_size=8', 'data.buckets=1')} {_GRID}",
    "comparison": f"compare --config two_rates.py --data store {_VARIANTS}",
}
TWO_RATES = """def get_config():
    variants = [{"name": "structxl2", "recipe": "structxl2:tiny"}]
    return {"variants": variants, "compare": {"learning_rates": "6e-3,1e-3"}}
"""
STOPPED_TRIALS = {
    "sweep": "sweep/batch8_rate0.001_epochs3_dropout0.1_seed0",
    "comparison": "comparison/structxl2_rate0.001_seed0",
}
_DEV = keys("data.split=dev")
READING = {
    "tag": f"evaluate --config tag --data entities.conll --model tag {_DEV}",
    "labels": f"evaluate --config classify --data tickets.csv --model labels-export {_DEV}",
}
_EXAMPLES = {
    "tag": [{"tokens": ["Ada", "sold", "a", "lamp", "(", "near", "the", "bridge", ")", "."]}],
    "labels": [{"body": text} for text in TEXTS],
    "classes": [{"text": text} for text in TEXTS],
}


def use(model):
    """What the Python API says of a run or its export."""
    encoder, name = structxl_jax.load(model), model.removesuffix("-export")
    said = {"tokens": encoder.tokens(TEXTS), "vectors": encoder.embed(TEXTS).tolist()}
    if name == "structxl2":
        said["scores"] = encoder.score(TEXTS).tolist()
    if name in _EXAMPLES:
        said["predictions"] = encoder.predict(_EXAMPLES[name])
    return said
