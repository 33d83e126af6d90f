"""The time and memory of `train` with its defaults, and its generator's rate on ImageNet images."""

from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.arguments import create_data_parser
from benchmarks.bf16_scoring import measure_bf16_errors
from benchmarks.commands import evaluate_generators, require_validation_split, run_command
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.reports.console import format_results_table

VICTIMS = "victims=[resnet50,densenet121,vit_base_patch16_224.augreg2_in21k_ft_in1k]"


def main() -> None:
    data = create_data_parser(__doc__).parse_args().data
    require_validation_split(data)
    with TemporaryDirectory() as temporary_path:
        directory = Path(temporary_path)
        # Without data.val the final evaluation is a sample check, so all rates come from evaluate.
        cost = run_command("train", "target=fire_truck", working_directory=directory)
        print(
            f"Default run, {Hardware.select()}, including start-up and the sample check: "
            f"{cost.seconds:.0f} s, {cost.gigabytes:.1f} GB",
            flush=True,
        )
        generators = directory / "outputs"
        records = evaluate_generators(generators, data, VICTIMS, out=directory / "scores")
        print(format_results_table(records), flush=True)
        print(measure_bf16_errors(generators, data))


if __name__ == "__main__":
    main()
