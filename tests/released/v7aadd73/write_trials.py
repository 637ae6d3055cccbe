"""Writes `trials/` with commit 7aadd73, as write.py writes `fixtures/`."""

import shutil
from pathlib import Path

from ..commands import checksums, resume
from ..write import record, require_release, train_until_stopped
from .commands import FIXTURES, STOPPED_TRIALS, TRIAL_FIXTURES, TRIALS, TWO_RATES


def write_fixtures():
    shutil.copytree(FIXTURES, ".", dirs_exist_ok=True)
    Path("two_rates.py").write_text(TWO_RATES)
    for name, command in TRIALS.items():
        train_until_stopped(f"{command} --workdir {name}", STOPPED_TRIALS[name])
    for path in (Path(borrowed.name) for borrowed in FIXTURES.iterdir()):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def outcomes():
    shutil.copytree(FIXTURES, ".", dirs_exist_ok=True)
    resumed = {name: resume(name, "", TRIALS, STOPPED_TRIALS) for name in TRIALS}
    return {"files": checksums(TRIAL_FIXTURES), "resumed": resumed}


if __name__ == "__main__":
    require_release("7aadd73")
    record(TRIAL_FIXTURES, write_fixtures, outcomes)
