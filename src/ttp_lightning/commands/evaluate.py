"""The evaluate command: measures target rates, and writes results.jsonl and report.html."""

from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path

from ttp_lightning.config.schema import EvaluateSettings
from ttp_lightning.core.classes import Target
from ttp_lightning.core.digest import compute_digest
from ttp_lightning.core.files import create_directory_lock
from ttp_lightning.core.sweep_state import get_sweep_results_path, is_in_sweep
from ttp_lightning.data.labels.targets import PerImageTargets
from ttp_lightning.data.splits import (
    DatasetCache,
)
from ttp_lightning.evaluation.batch import OutputOptions
from ttp_lightning.evaluation.details import GALLERY_DIRECTORY
from ttp_lightning.evaluation.distributed import launch_ranks
from ttp_lightning.evaluation.gate import require_rates_at_most
from ttp_lightning.evaluation.plan import EvaluationPlan, plan_evaluation
from ttp_lightning.evaluation.run import EvaluationRun
from ttp_lightning.reports.console import format_path, format_results_table, print_fields
from ttp_lightning.reports.html_page import PAGE_FILE, save_page
from ttp_lightning.reports.page_content import list_gallery_images
from ttp_lightning.reports.summary import summarize_records
from ttp_lightning.storage.output_directory import claim_files, lock_output_directory
from ttp_lightning.storage.records import RESULTS_FILE, Record, add_records, read_records
from ttp_lightning.tracking import build_grouping_tags, build_tracker


def check_job(settings: EvaluateSettings, dataset_cache: DatasetCache) -> bool:
    """Validate a sweep's job. Returns False: finding reusable records needs loaded victims."""
    plan_evaluation(settings, dataset_cache)
    return False


def run_evaluate(settings: EvaluateSettings) -> None:
    """Evaluate every case of `settings`. Only rank 0 prints and writes files."""
    plan = plan_evaluation(settings)
    directory = plan.output_directory
    hardware, ranks = launch_ranks(settings)
    options = OutputOptions(
        noise_control=settings.noise_control,
        examples=settings.examples,
        per_image=_get_csv_name(settings),
        needs_new_hits=settings.fail_above is not None,
    )
    run = EvaluationRun(plan, options, hardware, ranks)
    if ranks.is_global_zero:
        images = run.evaluator.images
        print_fields({**_describe_attacks(plan), "Images": images, "Precision": hardware})
    run.load_models()
    if not ranks.is_global_zero:
        run.measure_cases()
        return

    attack_names = "+".join(dict.fromkeys(case.attacker.name for case in run.cases))
    budgets = list(dict.fromkeys(case.budget for case in run.cases))
    first = plan.targets[0]
    targets = first.classes if isinstance(first, PerImageTargets) else set(plan.targets)
    tags = build_grouping_tags(attack_names, [t for t in targets if isinstance(t, Target)], budgets)
    with nullcontext() if is_in_sweep() else lock_output_directory(directory):
        with create_directory_lock(directory):
            claim_files(directory, list(filter(None, [PAGE_FILE, options.per_image])))
        tracker = build_tracker(
            settings.logger, f"evaluate/{attack_names}", directory, resumes=False
        )
        with tracker.open_run({**asdict(settings), **tags}):
            records = run.measure_cases()
            tracker.log_results(records)
        print(format_results_table(records))
        _save_report(records, directory)
    if settings.fail_above is not None:
        require_rates_at_most(settings.fail_above, records)


def _get_csv_name(settings: EvaluateSettings) -> str | None:
    if not settings.per_image:
        return None
    # The jobs of a sweep share the output directory.
    suffix = f"-{compute_digest(asdict(settings))[:6]}" if is_in_sweep() else ""
    return f"per_image{suffix}.csv"


def _describe_attacks(plan: EvaluationPlan) -> dict[str, object]:
    fields: dict[str, object] = {}
    if files := list({Path(attacker.file) for attacker in plan.generators}):
        fields["Generators"] = format_path(files[0]) if len(files) == 1 else len(files)
    if plan.settings.attack is not None:
        fields["Attack"] = plan.settings.attack["name"]
    if isinstance(targets := plan.targets[0], PerImageTargets):
        fields["Targets"] = f"per image, of {len(targets.classes):,} classes"
        if count := sum(s.wnid == targets.by_name[s.name].wnid for s in plan.images.samples):
            fields["Not scored"] = f"{count:,} with a label equal to their target"
    return fields


def _save_report(records: list[Record], directory: Path) -> None:
    """Write the page for this command or sweep. results.jsonl may also hold earlier records."""
    with create_directory_lock(directory):
        if is_in_sweep():
            add_records(sweep_results := get_sweep_results_path(directory), records)
            records = read_records(sweep_results)
        gallery_images = list_gallery_images(directory / GALLERY_DIRECTORY)
        save_page(summarize_records(records), gallery_images, directory)
    print(f"Saved in {format_path(directory / RESULTS_FILE)}, with {PAGE_FILE} beside it")
