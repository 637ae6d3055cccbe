"""The tests that may skip in CI. With --strict-skips, any other skip fails the run."""

import fnmatch

# The tests, the reason that they give, and why CI cannot always remove it.
ALLOWED = [
    ("*", "*STRUCTXL_DATA is not set", "The data belongs to third parties."),
    ("*", "*could not import 'libtpu'*", "Only some platforms and package mirrors have the TPU compiler."),
    ("tests/cuda/*", "*could not import 'jax_cuda13_plugin'*", "Only Linux has the CUDA wheels."),
    ("tests/launch/test_real_*", "* is not on PATH", "gcloud, xpk and Slurm are too large to install."),
    ("tests/launch/test_real_*", "*cannot make a network namespace*", "That takes root."),
    ("tests/analysis/test_report.py::*", "*Chromium is not installed", "Installing it takes root."),
]


def unlisted(reports):
    skips = [(report.nodeid, report.longrepr[2]) for report in reports]
    return [
        f"{test}: {reason}"
        for test, reason in skips
        if not any(
            fnmatch.fnmatch(test, tests) and fnmatch.fnmatch(reason, given) for tests, given, _ in ALLOWED
        )
    ]


def pytest_addoption(parser):
    parser.addoption("--strict-skips", action="store_true", help=__doc__)


def pytest_sessionfinish(session):
    terminal = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("strict_skips") and terminal:
        for line in unlisted(terminal.stats.get("skipped", [])):
            terminal.write_line(f"\nThis skip is not listed in tests/skips.py: {line}", red=True)
            session.exitstatus = 1
