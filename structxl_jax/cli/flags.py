"""Flags that several commands share."""

import argparse

PRETRAINING_CONFIGS = "structxl, xlnet, structbert or bert, with :tiny, :small, :base (the default) or :large"


def add_config(parser: argparse.ArgumentParser, names: str = PRETRAINING_CONFIGS) -> None:
    parser.add_argument(
        "--config",
        required=True,
        metavar="C",
        help=f"a config file, or {names}. Override any key as --config.SECTION.KEY=VALUE",
    )
    parser.set_defaults(overrides={})


def add_stores(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        required=True,
        nargs="+",
        action="extend",
        metavar="STORE[:WEIGHT]",
        help="token stores from `structxl prepare`; without weights they are mixed by size",
    )
