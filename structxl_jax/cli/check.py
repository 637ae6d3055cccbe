"""`structxl check`"""

import argparse
import signal
import sys
from collections.abc import Iterator
from typing import Any

from structxl_jax.cli import flags
from structxl_jax.cli.printing import print_table
from structxl_jax.jobs.check import run_checks
from structxl_jax.jobs.checks.request import ACCELERATOR_CONFIG, CPU_CONFIG
from structxl_jax.jobs.checks.results import Report
from structxl_jax.training.devices.slices import GIB


def add_arguments(parser: argparse.ArgumentParser) -> None:
    default = f"by default {ACCELERATOR_CONFIG} with a batch that fits, or {CPU_CONFIG} on a CPU"
    flags.add_config(parser, f"{flags.PRETRAINING_CONFIGS}; {default}", required=False)
    parser.add_argument(
        "--minutes", type=float, default=15.0, metavar="N", help="end within this time (default: 15)"
    )
    parser.add_argument(
        "--vocab-size",
        type=int,
        default=32000,
        metavar="N",
        help="of the model that is timed (default: 32000)",
    )
    parser.add_argument(
        "--workdir",
        metavar="DIR",
        help="on several hosts, a folder or bucket that all see; it is left as it was",
    )


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that SIGTERM cleans up too
    try:
        report = run_checks(**flags.keywords(arguments))
    finally:
        signal.signal(signal.SIGTERM, previous)
    is_first_host = not report.facts.get("host")
    if is_first_host or not report.passed:
        _print(report)
    arguments.json &= is_first_host  # `main` cannot tell: it was the worker that joined the other hosts
    return report.to_json()


def _print(report: Report) -> None:
    print(file=sys.stderr)
    for label, text in _heading(report.facts):
        print(f"{label:<13}{text}", file=sys.stderr)
    print(file=sys.stderr)
    print_table(list(_records(report)))
    counts = ", ".join(f"{report.count(status)} {status}" for status in ("passed", "failed", "skipped"))
    if report.count("failed"):
        verdict = "FAILED"
    elif report.count("skipped"):
        verdict = "INCOMPLETE"
    else:
        verdict = "PASSED"
    print(f"\n{verdict}: {counts}.", file=sys.stderr)


def _heading(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if "devices" in facts:
        place = f", on {facts['hosts']} hosts (this is host {facts['host']})" if facts["hosts"] > 1 else ""
        warning = "; JAX uses no accelerator" if facts["platform"] == "cpu" else ""
        yield "devices", f"{facts['devices']} x {facts['device_kind']}{place}{warning}"
        yield "system", facts["system"]
        yield "versions", ", ".join(f"{name} {version}" for name, version in facts["versions"].items())
        for name, value in facts["environment"].items():
            yield "environment", f"{name}={value}"
    if "config" in facts:
        overrides = "".join(f" --config.{key}={value}" for key, value in facts["overrides"].items())
        yield (
            "config",
            f"{facts['config']}{overrides}: {facts['batch_size']} rows of {facts['length']} tokens",
        )
    if "tokens_per_second" in facts:
        share, limit = facts["utilization"], facts["memory_limit_bytes"]
        yield (
            "speed",
            f"{facts['tokens_per_second']:,.0f} tokens a second, with execution.kernel={facts['kernel']}",
        )
        yield "utilization", f"{share:.1%}" if share else "unknown: this device's peak FLOP/s is not known"
        scope = f"of the device's {limit / GIB:.2f} GiB" if limit else "in the process"
        yield "peak memory", f"{facts['peak_memory_bytes'] / GIB:.2f} GiB {scope}"
    if "texts_per_second" in facts:
        yield "embedding", f"{facts['texts_per_second']:,.0f} texts of {facts['text_length']} tokens a second"


def _records(report: Report) -> Iterator[dict[str, str]]:
    """A line for each figure."""
    for result in report.results.values():
        once = {"check": result.name, "result": result.status.replace("failed", "FAILED")}
        after = {"seconds": f"{result.seconds:.0f}", "note": result.note}
        figures = [(figure.name, f"{figure.value:.2g}", f"{figure.tolerance:g}") for figure in result.figures]
        for name, value, tolerance in figures or [("", "", "")]:
            yield once | {"figure": name, "value": value, "tolerance": tolerance} | after
            once, after = dict.fromkeys(once, ""), dict.fromkeys(after, "")
