"""Train a generator for each target on starter data, and tabulate the black-box target rates."""

from argparse import ArgumentParser, Namespace
from itertools import product
from pathlib import Path

import yaml

from benchmarks.arguments import create_data_parser
from benchmarks.commands import evaluate_generators, run_command
from benchmarks.transfer_report import Measurement, format_tables, save_contact_sheet
from ttp_lightning.core.classes import get_class_table
from ttp_lightning.data.batch_reader import read_spaced_images
from ttp_lightning.data.starter import list_starter_validation
from ttp_lightning.models.frozen import PAPER_SIZE
from ttp_lightning.models.registry import format_model_name
from ttp_lightning.storage.generator_loading import load_generator
from ttp_lightning.training.plan import GENERATOR_FILE

RECIPES = yaml.safe_load(Path(__file__).with_name("recipes.yaml").read_bytes())
VICTIMS = ("densenet121", "vgg16", "swin_t", "vit_b16")


def measure_target(arguments: Namespace, recipe: str, seed: int, target: int) -> list[Measurement]:
    """Train and score one generator. Both commands reuse what `--out` already holds."""
    overrides = [override for name in recipe.split("+") for override in RECIPES[name]]
    overrides = [override.replace("DATA", str(arguments.data)) for override in overrides]
    overrides += [f"target={target}", f"seed={seed}", "victims=[]"]
    if arguments.steps:
        overrides.append(f"trainer.max_steps={arguments.steps}")
    directory = arguments.out / f"{recipe}-{arguments.steps or 'default'}-seed{seed}" / str(target)
    run_command("train", *overrides, f"out={directory}", working_directory=arguments.out)
    # The seed gives each target a different sample, so that the mean covers more images.
    sampling = (f"data.limit={arguments.limit or 'null'}", f"seed={target}")
    records = []
    for victims, defense in ((arguments.victims, "none"), (arguments.victims[:1], "jpeg")):
        options = (f"victims=[{','.join(victims)}]", f"defenses=[{defense}]", *sampling)
        name = f"scores-{defense}-{'+'.join(victims)}-{arguments.limit or 'all'}"
        records += evaluate_generators(directory, arguments.data, *options, out=directory / name)
    flops = load_generator(directory / GENERATOR_FILE).training["flops"]
    return [
        Measurement(
            recipe,
            seed,
            target,
            format_model_name([record.victim]) + ("" if record.defense == "none" else ", JPEG"),
            record.rate,
            flops,
            Path(record.generator),
        )
        for record in records
    ]


def build_parser() -> ArgumentParser:
    """Return the parser of this benchmark's arguments."""
    parser = create_data_parser(__doc__)
    parser.add_argument("--recipes", nargs="+", default=["ttp_fast"], help=", ".join(RECIPES))
    parser.add_argument("--targets", nargs="+", default=["paper10"])
    parser.add_argument("--steps", type=int, help="replaces the recipe's step count")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--victims", nargs="+", default=VICTIMS)
    parser.add_argument("--limit", type=int, help="the number of images to score for each target")
    parser.add_argument("--out", type=Path, default=Path("outputs/transfer"))
    return parser


def main() -> None:
    parser = build_parser()
    arguments = parser.parse_args()
    names = {name for recipe in arguments.recipes for name in recipe.split("+")}
    if unknown_names := names - RECIPES.keys():
        parser.error(f"--recipes: {', '.join(unknown_names)} is not among {', '.join(RECIPES)}")
    arguments.out = arguments.out.resolve()
    arguments.out.mkdir(parents=True, exist_ok=True)
    targets = [target.index for target in get_class_table().resolve_all(arguments.targets)]
    measurements = [
        measurement
        for recipe, seed, target in product(arguments.recipes, arguments.seeds, targets)
        for measurement in measure_target(arguments, recipe, seed, target)
    ]
    print(format_tables(measurements))
    # Unlike ImageNet's images, these may be published.
    pixels = read_spaced_images(list_starter_validation(), len(targets), PAPER_SIZE)
    paths = list(dict.fromkeys(measurement.generator_path for measurement in measurements))
    save_contact_sheet(paths[: len(targets)], pixels, arguments.out / "targets.jpg")


if __name__ == "__main__":
    main()
