"""Chooses the command, and turns its result or failure into output and an exit code.

A command is a module with `add_arguments(parser)` and `run(arguments) -> dict`. Only the chosen one is
imported, so that `--help` does not wait for JAX.
"""

import argparse
import contextlib
import importlib
import json
import sys
from collections.abc import Sequence
from typing import NoReturn

from structxl_jax.cli.hosts import is_first_host, leave_soon
from structxl_jax.errors import InputError, StoppedBySignal, StructXLError, first_line
from structxl_jax.jobs.messages import messages

COMMANDS = {
    "demo": "prepare, pretrain and evaluate a tiny model, with no download",
    "prepare": "turn documents into a token store",
    "inspect": "print a training example with its targets and labels",
    "pretrain": "pretrain a model, or resume a run",
    "finetune": "train a model on labelled examples, or resume a run",
    "shrink": "make a smaller model that does the same job, from unlabelled text",
    "sweep": "fine-tune over a grid and several seeds, and print the table",
    "compare": "pretrain several recipes at equal FLOPs over several seeds, and probe them",
    "evaluate": "score a model on held-out text or labelled examples, or score a file of predictions",
    "predict": "write a fine-tuned model's predictions",
    "embed": "write a vector for each text of a file",
    "search": "find the documents that answer a query",
    "export": "write a folder that transformers loads, with ONNX and int8 files on request",
    "plan": "compile the training step for TPUs or GPUs, and say whether it fits",
    "check": "test this machine's devices: gradients, learning, resuming, speed and memory",
    "report": "write an HTML page that shows one run, or several side by side",
}
INTERRUPTED = 130
_LESS_MEMORY = (
    "To train with less, raise execution.accumulation, set execution.remat=layer, raise execution.fsdp, or "
    "lower data.length. To predict with less, lower train.batch_size."
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="structxl", description="Pretrain, fine-tune and evaluate text encoders.")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name in words[:1]:
            module = importlib.import_module(f"structxl_jax.cli.{name}")
            module.add_arguments(command)
            command.add_argument("--json", action="store_true", help="print the result as one JSON object")
            command.set_defaults(run=module.run)
    words, overrides = split_overrides(words)
    arguments, unknown = parser.parse_known_args(words)
    if unknown:
        hint = "Set a config key as in --config.train.batch_size=16. " * ("overrides" in arguments)
        raise InputError(
            f"unrecognized arguments: {' '.join(unknown)}. {hint}See `structxl {arguments.command} --help`."
        )
    if overrides and "overrides" not in arguments:
        raise InputError(f"`structxl {arguments.command}` takes no config. Drop --config.{min(overrides)}.")
    if "overrides" in arguments and vars(arguments).pop("skip_bad_records", False):  # there it is a key
        overrides["data.skip_bad_records"] = "true"
    arguments.overrides = overrides
    return arguments


def split_overrides(words: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Takes `--config.KEY=VALUE` and `--config.KEY VALUE` out of the command line."""
    others, overrides, pending = [], {}, list(words)
    while pending:
        word = pending.pop(0)
        if not word.startswith("--config."):
            others.append(word)
            continue
        key, equals, value = word.removeprefix("--config.").partition("=")
        if not equals:
            if not pending or pending[0].startswith("--"):
                raise InputError(f"{word} has no value. Write {word}=VALUE.")
            value = pending.pop(0)
        overrides[key] = value
    return others, overrides


def _say(message: str) -> None:
    with contextlib.suppress(OSError):  # a log on a full disk must not change the exit code
        print(message, file=sys.stderr)


@messages(always=True)
def main(words: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit code."""
    try:
        arguments = _parse(sys.argv[1:] if words is None else words)
        result = arguments.run(arguments)
    except StoppedBySignal as stop:
        if is_first_host():
            _say(f"stopped: {stop}")
        return stop.exit_code
    except StructXLError as error:
        _say(f"error: {error}")  # on every host: it may be this one's alone
        leave_soon(error.exit_code)
        return error.exit_code
    except KeyboardInterrupt:
        _say("interrupted")
        leave_soon(INTERRUPTED)
        return INTERRUPTED
    except Exception as error:
        leave_soon(1)
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED: " not in str(error):
            raise
        _say(f"error: out of memory ({first_line(error)}). {_LESS_MEMORY}")
        return 1
    if arguments.json and is_first_host():
        print(json.dumps(result))
    return 0 if result.get("passed", True) else 1
