"""The generate command: write a perturbed and a clean PNG for each image."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from ttp_lightning.config.schema import GenerateSettings, list_unhashed_keys
from ttp_lightning.config.schema.evaluate import PER_IMAGE
from ttp_lightning.config.schema.generate import TRANSFERATTACK
from ttp_lightning.core.classes import Target
from ttp_lightning.core.digest import compute_digest
from ttp_lightning.core.hardware import Hardware, disable_tf32
from ttp_lightning.core.sweep_state import is_in_sweep
from ttp_lightning.data.image_set import ImageSet
from ttp_lightning.data.splits import resolve_path
from ttp_lightning.evaluation.batch import build_targets
from ttp_lightning.evaluation.generation_plan import GenerationJob, GenerationPlan, plan_generation
from ttp_lightning.evaluation.pair_writer import PairWriter
from ttp_lightning.reports.console import format_path, print_fields
from ttp_lightning.storage.output_directory import JobConfig, lock_output_directory

DEFAULT_PARENT_DIRECTORY = "outputs/generated"


def run_generate(settings: GenerateSettings) -> None:
    """Write the PNG pairs that are missing or outdated, and the manifest of all pairs."""
    hardware = Hardware.select(settings.precision, settings.device)
    hardware.activate_device()
    plan = plan_generation(settings, hardware)
    configs = [_build_config(settings, job, plan.images) for job in plan.jobs]
    directories = _resolve_directories(settings, plan.jobs, configs)
    print_fields({**_describe_plan(settings, plan), "Precision": hardware})
    with disable_tf32(settings.precision == "fp32"):
        for job, config, directory in zip(plan.jobs, configs, directories, strict=True):
            with lock_output_directory(directory):
                writer = PairWriter(settings, plan, job, hardware, directory)
                pair_count, reused_count = writer.write_outputs(config)
            skipped_count = len(plan.images) - pair_count
            print(
                f"Wrote {pair_count:,} pair{'s' * (pair_count != 1)} to {format_path(directory)}"
                + (f", of which {reused_count:,} were there already" if reused_count else "")
                + (f"; {skipped_count} could not be read." if skipped_count else ".")
            )


def _describe_plan(settings: GenerateSettings, plan: GenerationPlan) -> dict[str, object]:
    def join_distinct(values: Iterator[str]) -> str:
        return ", ".join(dict.fromkeys(values))

    jobs, sources = plan.jobs, list(dict.fromkeys(job.source for job in plan.jobs))
    source: dict[str, object] = {"Attack": sources[0]}
    if settings.attack is None:
        source = {"Generator": format_path(Path(sources[0])) if len(sources) == 1 else len(sources)}
    target = jobs[0].target or "not named by the file"
    return {
        **source,
        "Target": target if len(jobs) == 1 else f"{len(jobs):,} classes",
        "Images": plan.images,
        "Size": join_distinct(f"{j.size}×{j.size}" if j.size else "unchanged" for j in jobs),
        "Budget": f"eps={join_distinct(str(job.budget.levels) for job in jobs)} of 255",
    }


def _build_config(settings: GenerateSettings, job: GenerationJob, images: ImageSet) -> JobConfig:
    resolved: dict[str, object] = {
        "generator": job.digest,
        "eps": job.budget.levels,
        "images": _format_images_key(images),
    }
    # These keys are absent by default, so that stored directories keep their names.
    if settings.target and isinstance(job.target, Target):
        resolved["target"] = job.target.index
    elif settings.target and job.target is not None:
        indices = build_targets(images.samples, job.target).tolist()
        resolved["target"] = f"{PER_IMAGE} ({compute_digest(indices)})"
    if settings.layout == TRANSFERATTACK:
        resolved["layout"] = settings.layout
    values = {**asdict(settings), "crop": job.size, "resolved": resolved}
    return JobConfig("generate", values, list_unhashed_keys(GenerateSettings))


def _format_images_key(images: ImageSet) -> str:
    """Return the key of the image list in config.yaml. Stored directories depend on its format."""
    digest = compute_digest([images.origin, *(sample.name for sample in images.samples)])
    return f"{len(images):,} image{'s' * (len(images) != 1)} in {images.origin} ({digest})"


def _resolve_directories(
    settings: GenerateSettings, jobs: Sequence[GenerationJob], configs: Sequence[JobConfig]
) -> list[Path]:
    """Return the output directory of each job."""
    directory = resolve_path(DEFAULT_PARENT_DIRECTORY if settings.out is None else settings.out)
    targets = [job.target for job in jobs if isinstance(job.target, Target)]
    if settings.out is None or is_in_sweep():
        digest = configs[0].compute_digest()
        if len(jobs) > 1:
            prefix = f"{len(jobs)}_targets"
            digest = compute_digest([config.compute_digest() for config in configs])[: len(digest)]
        elif targets:
            prefix = targets[0].slug
        else:
            prefix = PER_IMAGE if jobs[0].target else Path(jobs[0].source).stem
        directory /= f"{prefix}-eps{jobs[0].budget.levels}-{digest}"
    if targets and settings.layout == TRANSFERATTACK:
        return [directory / str(target.index) for target in targets]
    return [directory / target.slug for target in targets] if len(jobs) > 1 else [directory]
