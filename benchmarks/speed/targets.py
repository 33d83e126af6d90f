"""How train, generate and evaluate scale with the number of targets in one generator."""

from collections.abc import Iterator

from benchmarks.commands import read_metric
from benchmarks.speed.inputs import Inputs, copy_images
from ttp_lightning.core.classes import get_class_table
from ttp_lightning.storage.records import RESULTS_FILE, read_records
from ttp_lightning.training.target_images import MIN_IMAGES_PER_TARGET

# Each set contains the fire truck, which is class 555.
TARGET_SETS = {1: "555", 10: "paper10", 1000: "all"}
TIMED_STEP_COUNT = 10
GENERATED_IMAGE_COUNT = 20
# Targets times images, so that every evaluation does the same amount of inference.
ATTACK_COUNT = 1000


def measure_target_counts(inputs: Inputs) -> Iterator[dict[str, object]]:
    """ttp_multi on starter data. `generate` uses one target; `evaluate` makes 1000 attacks."""
    generated_images = inputs.create_image_directory(GENERATED_IMAGE_COUNT)
    for target_count, targets in TARGET_SETS.items():
        run, scores = inputs.create_directory(), inputs.create_directory()
        train_cost = inputs.run_command(
            "train",
            *("method=ttp_multi", f"target={targets}", "victims=[]", f"out={run}"),
            f"trainer.max_steps={2 * TIMED_STEP_COUNT}",
            f"trainer.log_every_n_steps={TIMED_STEP_COUNT}",
            "checkpoint_seconds=86400",
        )
        warmup_end, end = read_metric(run, "seconds")
        generate_cost = inputs.run_command(
            "generate", f"generator={run}", "target=555", f"images={generated_images}"
        )
        evaluate_cost = inputs.run_command(
            "evaluate",
            *(f"generators={run}", "victims=[resnet18]", f"out={scores}", "noise_control=false"),
            f"data.val={inputs.create_image_directory(ATTACK_COUNT // target_count)}",
        )
        yield {
            "targets": target_count,
            "train overhead s": train_cost.seconds - end,
            "step s": (end - warmup_end) / TIMED_STEP_COUNT,
            "train GB": train_cost.gigabytes,
            "generate s": generate_cost.seconds,
            "generate GB": generate_cost.gigabytes,
            "attacks": sum(record.n for record in read_records(scores / RESULTS_FILE)),
            "evaluate s": evaluate_cost.seconds,
            "evaluate GB": evaluate_cost.gigabytes,
        }


def measure_start_with_target_images(inputs: Inputs) -> Iterator[dict[str, object]]:
    """A first run of ttp_multi on all 1000 classes, with 16 target images of each."""
    image_directory = inputs.create_directory()
    for target in get_class_table().targets:
        copy_images(inputs.image_paths, image_directory / target.wnid, MIN_IMAGES_PER_TARGET)
    overrides = ("method=ttp_multi", "target=all", f"data.target={image_directory}")
    yield {**inputs.measure_first_step(*overrides)}
