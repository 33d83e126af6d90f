"""A few steps of `cfm` from a generator's output, against the full attack from the clean image.

python -m benchmarks.refinement /data/imagenet GENERATORS
"""

import sys
from pathlib import Path

from benchmarks.arguments import create_data_parser
from benchmarks.commands import require_validation_split, run_command
from ttp_lightning.cli.arguments import quote_text
from ttp_lightning.core.classes import get_class_table
from ttp_lightning.core.digest import compute_digest
from ttp_lightning.core.statistics import compute_wilson_interval
from ttp_lightning.storage.records import RESULTS_FILE, Record, read_records


def measure_records(overrides: list[str], parent_directory: Path) -> list[Record]:
    """Run `evaluate`, which reuses the records and times of an earlier run with `overrides`."""
    directory = parent_directory / compute_digest(overrides)
    run_command("evaluate", *overrides, f"out={directory}", working_directory=parent_directory)
    return read_records(directory / RESULTS_FILE)


def format_row(label: str, records: list[Record]) -> str:
    """Return a Markdown row: the attack count, each victim's pooled rate, seconds per attack."""
    cells = []
    for victim in dict.fromkeys(record.victim for record in records):
        group = [record for record in records if record.victim == victim]
        hits, n = sum(record.hits for record in group), sum(record.n for record in group)
        lower_bound, upper_bound = compute_wilson_interval(hits, n)
        cells.append(f"{100 * hits / n:.1f} ({lower_bound:.0f} to {upper_bound:.0f})")
    # All victims score the same perturbed images, so any group has the time.
    seconds = sum(record.seconds or 0 for record in group)
    return f"| {label} | {n} | {' | '.join(cells)} | {seconds / n:.2f} |"


def main() -> None:
    parser = create_data_parser(__doc__)
    parser.add_argument("generators", type=Path, help="a generator file, or a directory of them")
    parser.add_argument("--targets", nargs="+", default=["paper10"])
    parser.add_argument("--limit", type=int, default=10, help="images for each target")
    parser.add_argument("--steps", type=int, default=20, help="from the generator's output")
    parser.add_argument("--full-steps", type=int, default=300, help="from the clean image")
    parser.add_argument("--surrogate", default="resnet50")
    parser.add_argument(
        "--victims", nargs="+", default=["densenet121", "swin_tiny_patch4_window7_224.ms_in1k"]
    )
    parser.add_argument("--out", type=Path, default=Path("outputs/refinement"))
    arguments = parser.parse_args()
    require_validation_split(arguments.data)
    arguments.out.mkdir(parents=True, exist_ok=True)
    generators = quote_text(str(arguments.generators.resolve()))
    shared = [f"data.root={arguments.data}", f"data.limit={arguments.limit}"]
    shared += [f"data.batch_size={arguments.limit}", f"victims=[{','.join(arguments.victims)}]"]
    shared += ["noise_control=false", "examples=0"]
    cfm = ["attack=cfm", f"discriminator={arguments.surrogate}"]
    overrides_by_label = {
        "Generator alone": [f"generators={generators}"],
        f"Generator, then {arguments.steps} steps": [
            *cfm,
            f"attack.steps={arguments.steps}",
            f"attack.init={generators}",
        ],
        f"{arguments.full_steps} steps from the clean image": [
            *cfm,
            f"attack.steps={arguments.full_steps}",
        ],
    }
    columns = ["Attack", "Attacks", *arguments.victims, "Seconds per attack"]
    print(f"| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
    for label, overrides in overrides_by_label.items():
        # The seed gives each target a different sample, so that the mean covers more images.
        records = [
            record
            for target in get_class_table().resolve_all(arguments.targets)
            for record in measure_records(
                [*shared, *overrides, f"target={target.index}", f"seed={target.index}"],
                arguments.out.resolve(),
            )
        ]
        if any(record.excluded for record in records):
            sys.exit("The generator was trained on validation images, so the samples would differ.")
        print(format_row(label, records), flush=True)


if __name__ == "__main__":
    main()
