"""Time each command and the Python API, against an fp32 eager baseline and the FLOP limit."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tabulate import tabulate

from benchmarks.arguments import create_data_parser
from benchmarks.speed import (
    attacks,
    feeding,
    generating,
    growth,
    host,
    python_api,
    scoring,
    starting,
    targets,
)
from benchmarks.speed.inputs import Inputs
from ttp_lightning.core.hardware import Hardware

# Each function yields the rows of one table, and its docstring is the table's caption.
BENCHMARKS = {
    "answers": starting.measure_responses,
    "tree": starting.measure_large_tree,
    "sweep": starting.measure_sweep,
    "growth": growth.measure_growth,
    "reports": growth.measure_reports,
    "feeding": feeding.measure_data_loading,
    "host": host.measure_host_work,
    "targets": targets.measure_target_counts,
    "target_images": targets.measure_start_with_target_images,
    "generating": generating.measure_generation,
    "scoring": scoring.measure_scoring,
    "attacks": attacks.measure_attacks,
    "api": python_api.measure_api_calls,
}


def main() -> None:
    parser = create_data_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    arguments = parser.parse_args()
    print(Hardware.select(), flush=True)
    with TemporaryDirectory() as temporary_path:
        inputs = Inputs(arguments.data, Path(temporary_path))
        for name, measure_rows in BENCHMARKS.items():
            if name not in arguments.only:
                continue
            rows = []
            for row in measure_rows(inputs):
                print(row, file=sys.stderr, flush=True)
                rows.append(row)
            table = tabulate(rows, "keys", floatfmt=".3g", intfmt=",")
            print(f"\n{name}: {measure_rows.__doc__}\n{table}", flush=True)


if __name__ == "__main__":
    main()
