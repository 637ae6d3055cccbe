"""Times StructXL beside its peers, and prints how many times as long each of them takes.

    python benchmarks/speed.py --data "$STRUCTXL_DATA" --store stores/wiki [--config.KEY=VALUE ...]

The keys go to the pretraining steps. Nothing else should run meanwhile. It needs Linux and `.venv-full`.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from races import feeding, finetuning, reading, steps
from races.headline import headline
from races.turns import Inputs, Side, serve, take_turns

from structxl_jax.cli.main import split_overrides
from structxl_jax.training.devices.utilization import multiplies_bfloat16

RACES: dict[str, dict[str, Side]] = {
    "xlnet": steps.race("xlnet", {}),
    "bfloat16": steps.race("xlnet", {"train.dtype": "bfloat16"})
    | {"ours in float32": steps.side(steps.ours, "xlnet", {})},
    "structbert": steps.race("structbert", {}),
    "modernbert": steps.race("modernbert", {"model.layers": 3}),
    "modernbert-4096": steps.race(
        "modernbert", {"model.layers": 3, "data.length": 4096, "train.batch_size": 1}
    ),
    "finetune": {"ours": finetuning.side(finetuning.ours), "transformers": finetuning.side(finetuning.peer)},
    "embed": {name: reading.side(make, reading.as_mixed_texts) for name, make in reading.EMBEDDERS.items()},
    "query": {
        name: reading.side(make, reading.as_single_queries) for name, make in reading.EMBEDDERS.items()
    },
    "predict": {
        "ours": reading.side(reading.our_ranker, reading.as_pairs),
        "sentence-transformers": reading.side(reading.peer_ranker, reading.as_pairs),
    },
    "batches": {"ours": feeding.batches},
    "prepare": {"ours": feeding.prepare, "SentencePiece alone": feeding.encode},
}
USUAL = [*RACES, "headline"]

# The whole of Base, with the rows that one of eight GPUs gets. These are for an accelerator.
_BASE = {"train.dtype": "bfloat16", "train.batch_size": 32, "model.layers": 12}
_DEEP = _BASE | {"model.layers": 22}
_MUON = _DEEP | {"optimizer.name": "muon"}
RACES |= {
    "base-modernbert": steps.race("modernbert", _DEEP),
    "base-structbert": steps.race("structbert", _BASE),
    "base-xlnet": steps.race("xlnet", _BASE | {"train.batch_size": 16}),
    "base-structxl2": {
        "ours": steps.side(steps.ours, "structxl2", _MUON),
        "plain": steps.side(steps.ours, "structxl2", _MUON | {"execution.kernel": "plain"}),
        "scanned": steps.side(steps.ours, "structxl2", _MUON | {"execution.scan_layers": "on"}),
    },
}


def run(race: str, on_cpu: bool) -> str:
    # An accelerator serves one process at a time.
    groups = [list(RACES[race])] if on_cpu else [[name] for name in RACES[race]]
    seconds = {name: times for group in groups for name, times in take_turns(race, group).items()}
    ours = seconds.pop("ours")
    ratios = (f"{name} {np.median(np.divide(times, ours)):.3f}" for name, times in seconds.items())
    return f"{race:16}{np.median(ours):7.3f} s   {', '.join(ratios)}"


def main() -> None:
    words, overrides = split_overrides(sys.argv[1:])
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the public data")
    parser.add_argument("--store", required=True, help="its enwiki, prepared with 4,000 pieces")
    parser.add_argument("--only", nargs="+", choices=[*RACES, "headline"], default=USUAL)
    parser.add_argument("--minutes", type=float, default=10, help="that the headline's peers train")
    parser.add_argument("--side", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args(words)
    if arguments.side:
        race, side = arguments.side
        serve(RACES[race][side](Inputs(arguments.data, arguments.store, overrides)))
        return
    probe = [sys.executable, "-c", "import jax; print(jax.devices()[0].device_kind)"]
    device = subprocess.check_output(probe, text=True).strip()
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    print(f"{processor}, {'with' if multiplies_bfloat16() else 'no'} bfloat16; JAX on {device}", flush=True)
    for name in arguments.only:
        lines = (
            [run(name, device == "cpu")]
            if name in RACES
            else headline(arguments.store, 60 * arguments.minutes)
        )
        print(*lines, sep="\n", flush=True)


if __name__ == "__main__":
    main()
