"""The command-line argument that the benchmarks have in common."""

import argparse
from pathlib import Path


def create_data_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with the positional argument `data`, an absolute path."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "data", type=lambda path: Path(path).resolve(), help="a directory with train/ and val/"
    )
    return parser
