"""The cloze probe's accuracy as we read a run, and as transformers' `fill-mask` reads its export.

    .venv-full/bin/python benchmarks/fill_mask.py RUN --data STORE

For a model of permutation the two differ: we predict from the query stream, and transformers from MASK.
"""

import argparse
import tempfile

import structxl_jax
from structxl_jax.config.schema import ProbesConfig
from structxl_jax.data.store import TokenStore
from structxl_jax.interop.load import load_model
from structxl_jax.jobs.evaluations.probes import ProbeSet, cloze_position, probe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--data", required=True)
    arguments = parser.parse_args()
    import torch  # late, so that --help needs neither
    import transformers

    model, examples = load_model(arguments.run), ProbeSet(TokenStore.open(arguments.data), ProbesConfig())
    template, special = model.tokenizer.template_for(model.config), model.tokenizer.special
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        structxl_jax.export(arguments.run, folder)
        exported, right = transformers.AutoModelForMaskedLM.from_pretrained(folder), 0
        for index, sentence in enumerate(examples.sentences):
            token_L = torch.tensor(template.lay_out([sentence], special).token_L, dtype=torch.long)
            position = template.starts([0])[0] + cloze_position(index, sentence)
            answer, token_L[position] = int(token_L[position]), special.mask
            right += int(exported(token_L[None]).logits[0, position].argmax()) == answer
    print(f"StructXL {probe(model, examples)['cloze_accuracy']:.1f}%")
    print(f"transformers {100 * right / len(examples.sentences):.1f}% of {len(examples.sentences):,} tokens")


if __name__ == "__main__":
    main()
