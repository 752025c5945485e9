"""`sf-brax envs` lists what `--env` can name. Neither JAX nor torch is imported."""

import argparse
from collections.abc import Sequence

from sf_brax.envs.registry import SOURCES


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("sf-brax envs", description="List what --env can name.")
    parser.parse_args(argv)
    print(*filter(None, (source.listing() for source in SOURCES)), sep="\n\n")
    return 0
