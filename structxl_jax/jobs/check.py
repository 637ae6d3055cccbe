"""`check`: whether this machine's devices train correctly, and how fast."""

from structxl_jax.config_files import load_pretrain_config
from structxl_jax.errors import InputError
from structxl_jax.files.paths import is_remote, open_path
from structxl_jax.jobs.arguments import Name, Overrides, Result, as_keys, as_name
from structxl_jax.jobs.checks.request import ACCELERATOR_CONFIG, CPU_CONFIG, Request
from structxl_jax.jobs.checks.results import Report
from structxl_jax.jobs.checks.supervisor import check_machine
from structxl_jax.jobs.messages import messages

_MAX_MINUTES = 24 * 60
_MIN_VOCAB_SIZE, _MAX_VOCAB_SIZE = 16, 2**20


@messages()
def check(
    config: Name | None = None,
    *,
    minutes: float = 15.0,
    vocab_size: int = 32000,
    workdir: Name | None = None,
    overrides: Overrides = None,
) -> Result:
    """Tests the devices from another process, so call it before this one uses them.

    The arguments are the flags of `structxl check --help`.
    """
    return run_checks(config, minutes, vocab_size, workdir, overrides).to_json()


def run_checks(
    config: Name | None, minutes: float, vocab_size: int, workdir: Name | None, overrides: Overrides
) -> Report:
    name, folder = config and as_name("config", config), workdir and as_name("workdir", workdir)
    request = Request(name or None, as_keys(overrides), vocab_size, folder or None)
    _refuse_wrong_input(request, minutes)
    return check_machine(request, 60 * minutes)


def _refuse_wrong_input(request: Request, minutes: float) -> None:
    if not 0 < minutes <= _MAX_MINUTES:
        raise InputError(f"--minutes is {minutes}. Give a number above 0 and up to {_MAX_MINUTES}.")
    if not _MIN_VOCAB_SIZE <= request.vocab_size <= _MAX_VOCAB_SIZE:
        raise InputError(
            f"--vocab-size is {request.vocab_size}. Give one from {_MIN_VOCAB_SIZE} to {_MAX_VOCAB_SIZE}."
        )
    if request.workdir:
        folder = open_path(request.workdir)
        if not is_remote(folder) and not folder.is_dir():
            raise InputError(f"--workdir {folder}: no such folder. Give one that exists on every host.")
    try:
        load_pretrain_config(request.config or ACCELERATOR_CONFIG, request.overrides)
    except InputError:
        if request.config:
            raise
        load_pretrain_config(CPU_CONFIG, request.overrides)  # the platform is not known yet
