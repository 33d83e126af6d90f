"""The table of measured and published values, with notes on missing cells and deviations."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from statistics import mean

from ttp_lightning.config.schema.evaluate import PER_IMAGE
from ttp_lightning.core.classes import get_class_table
from ttp_lightning.data.labels.targets import PerImageTargets, get_target_name
from ttp_lightning.data.splits import PAPER_SOURCE_COUNT, STARTER
from ttp_lightning.evaluation.sampling import PAPER_IMAGE_COUNTS
from ttp_lightning.models.registry import resolve_model_name
from ttp_lightning.reports.conditions import group_by
from ttp_lightning.reports.names import DisplayNames
from ttp_lightning.reports.plots import BUDGET_HEADING
from ttp_lightning.reports.results import append_defense
from ttp_lightning.reports.summary import compute_accuracy
from ttp_lightning.reports.table import SEEDS_HEADING, Cell, Table
from ttp_lightning.reproduction.overrides import PAPER_METHOD
from ttp_lightning.reproduction.plan import ReproductionPlan
from ttp_lightning.reproduction.row_plan import RowPlan
from ttp_lightning.reproduction.stored_generators import list_classes

# The size of the smallest class in ImageNet's training set.
MIN_TARGET_IMAGES = 732
RESULT_NEUTRAL_OVERRIDES = ("data.workers=", "compile=", "logger=", "trainer.log_every_n_steps=")


def build_comparison_table(plan: ReproductionPlan, load_errors: Mapping[str, str]) -> Table:
    """Return the table of the records in `plan.rows`. `load_errors` are the runner's."""
    experiment = plan.experiment
    build_cells = _build_accuracy_cells if experiment.layout == "accuracy" else _build_rate_cells
    cells = [
        replace(cell, is_reference=row.is_published)
        for row in plan.rows
        for cell in build_cells(plan, row)
    ]
    notes = [_describe_protocol(plan)]
    if any(cell.paper is not None for cell in cells):
        notes.append(f"In brackets: {experiment.reference}'s value.")
    if experiment.inferred:
        notes.append(f"Inferred: {experiment.inferred}")
    notes += [*experiment.notes, *list_deviations(plan)]
    names = DisplayNames(load_errors)
    skipped = {names.format_models([name]): error for name, error in load_errors.items()}
    if skipped:
        notes.append(f"Skipped, because their weights are unavailable: {', '.join(skipped)}.")
    errors = [f"Missing {name}: {error}" for name, error in skipped.items()]
    return Table(
        plan.name, experiment.title, cells, notes, errors=[*errors, *list_missing_jobs(plan)]
    )


def _describe_protocol(plan: ReproductionPlan) -> str:
    images, targets = plan.evaluator.images, plan.rows[0].targets
    images = replace(images, origin=DisplayNames().format_path(images.origin))
    is_per_image = isinstance(targets[0], PerImageTargets)
    protocol = f"Protocol {PER_IMAGE if is_per_image else plan.experiment.protocol}, on {images}."
    if plan.experiment.layout != "victims":
        return protocol
    subject = f"The mean of {len(targets)} targets" if targets[1:] else f"Target {targets[0]}"
    budgets = " and ".join(str(budget.levels) for budget in plan.budgets)
    return f"{'Per-image targets' if is_per_image else subject}, at ε = {budgets}. {protocol}"


def list_deviations(plan: ReproductionPlan) -> list[str]:
    """Return one note that lists the differences from the published protocol, or no note."""
    settings, experiment = plan.settings, plan.experiment
    overrides = (override.lstrip("+") for override in settings.overrides)
    deviations = [
        _shorten_override(override)
        for override in overrides
        if not override.startswith(RESULT_NEUTRAL_OVERRIDES)
    ]
    if settings.method not in (None, PAPER_METHOD):
        deviations.append(f"method={settings.method}")
    deviations += _list_target_deviations(plan)
    if experiment.image_count is None:
        expected_count = PAPER_IMAGE_COUNTS[experiment.protocol]
        image_count = min(map(plan.count_scored_images, plan.evaluator.image_names_by_target))
        if image_count != expected_count:
            deviations.append(f"{image_count:,} images scored for a target, not {expected_count:,}")
    elif (image_count := len(plan.evaluator.images)) != experiment.image_count:
        deviations.append(f"{image_count:,} images, not {experiment.image_count:,}")
    deviations += _list_training_deviations(plan)
    note = f"This is not {experiment.reference}'s protocol: {'; '.join(deviations)}."
    return [note] if deviations else []


def _shorten_override(override: str) -> str:
    key, separator, value = override.partition("=")
    return key + separator + DisplayNames().format_path(value.strip("'"))


def _list_target_deviations(plan: ReproductionPlan) -> Iterator[str]:
    query, targets = plan.experiment.target, plan.rows[0].targets
    if plan.settings.target is None:
        return
    if isinstance(targets[0], PerImageTargets):
        if query != PER_IMAGE:
            yield "per-image targets, where the published values have fixed targets"
    elif query == PER_IMAGE or set(targets) != set(get_class_table().resolve_all(query)):
        yield f"{len(targets)} selected target{'s' * (len(targets) > 1)}"


def list_missing_jobs(plan: ReproductionPlan) -> Iterator[str]:
    """Yield a note for each untrusted generator file, and for each distinct error in a row."""
    yield from (f"Missing generator: {error}" for error in plan.generator_errors)
    for row in plan.rows:
        failed_jobs = (job for job in row.jobs if job.error is not None)
        for error, jobs in group_by(failed_jobs, lambda job: job.error).items():
            targets = dict.fromkeys(get_target_name(job.target) for job in jobs)
            scope = "" if len(targets) == len(row.targets) else f" for {', '.join(targets)}"
            yield f"Missing {row.label} from {row.source}{scope}: {error}"


def _list_training_deviations(plan: ReproductionPlan) -> Iterator[str]:
    data = plan.settings.data
    planned = (job.training_plan for row in plan.rows for job in row.jobs if job.training_plan)
    runs = {run.output_directory: run for run in planned}.values()
    # Rows that train on paintings have another data.source.
    source_counts = [len(r.images.sources) for r in runs if r.settings.data.source == data.source]
    if source_counts and (data.source == STARTER or data.root is data.source is None):
        yield "starter data instead of ImageNet"
    elif source_counts and min(source_counts) != PAPER_SOURCE_COUNT:
        yield f"{min(source_counts):,} source images, not {PAPER_SOURCE_COUNT:,}"
    if earlier_count := sum(run.has_earlier_revision for run in runs):
        yield f"{earlier_count} stored runs with their method's earlier defaults"
    target_sets = [run.images.targets for run in runs if run.recipe.objective.needs_distribution]
    if any(images is None for images in target_sets):
        yield "a derived target instead of target images"
    elif target_sets:
        min_count = min(map(len, filter(None, target_sets)))
        if min_count < MIN_TARGET_IMAGES:
            yield f"as few as {min_count} target images, not 1,300"


def _build_rate_cells(plan: ReproductionPlan, row: RowPlan) -> Iterator[Cell]:
    has_seeds = any(each.seed_count > 1 for each in plan.rows)
    for budget, victim, defense in product(plan.budgets, row.victims, plan.defenses):
        key = (budget.levels, victim, defense)
        labels = {"Source": row.source, "Attack": row.label}
        if has_seeds:
            labels[SEEDS_HEADING] = "" if row.is_published else str(row.seed_count)
        if len(plan.budgets) > 1 or plan.experiment.plot == "lines":
            labels[BUDGET_HEADING] = str(budget.levels)
        records = [r for r in row.records if (r.eps, r.victim, r.defense) == key]
        column = append_defense(DisplayNames(row.victims).format_models([victim]), defense)
        paper_mean = row.paper_values.get((*key, None))
        if plan.experiment.layout == "targets":
            labels["Victim"], column = column, "Mean"
            classes = list_classes(row.targets)
            paper_rates = [row.paper_values.get((*key, target.index)) for target in classes]
            for target, paper_rate in zip(classes, paper_rates, strict=True):
                target_records = [record for record in records if record.target == target.index]
                yield Cell.from_rates(
                    labels, target.lemmas[0], target_records, 1, paper_rate, row.seed_count
                )
            published = [rate for rate in paper_rates if rate is not None]
            paper_mean = round(mean(published), 1) if len(published) == len(paper_rates) else None
        yield Cell.from_rates(labels, column, records, len(row.targets), paper_mean, row.seed_count)


def _build_accuracy_cells(plan: ReproductionPlan, row: RowPlan) -> Iterator[Cell]:
    """Yield each victim's clean accuracy, and its difference from the undefended baseline's."""
    eps, target = plan.budgets[0].levels, list_classes(row.targets)[0].index
    records = {(r.victim, r.defense): r for r in row.records if (r.eps, r.target) == (eps, target)}
    baselines = {
        resolve_model_name(victim): resolve_model_name(baseline)
        for victim, baseline in plan.experiment.compared_with.items()
    }
    paper_eps = plan.experiment.eps[0]
    for victim, defense in product(row.victims, plan.defenses):
        baseline = baselines.get(victim, victim)
        record = records.get((victim, defense))
        reference = next((r for r in records.values() if r.victim == baseline), None)
        accuracy = compute_accuracy(record.clean_correct, record) if record else None
        baseline_accuracy = (
            compute_accuracy(reference.undefended_correct, reference) if reference else None
        )
        paper_accuracy = row.paper_values.get((paper_eps, victim, defense, None))
        paper_baseline = row.paper_values.get((paper_eps, baseline, "none", None))
        difference = _compute_difference(accuracy, baseline_accuracy)
        paper_difference = _compute_difference(paper_accuracy, paper_baseline)
        labels = {"Victim": DisplayNames(row.victims).format_models([victim]), "Defense": defense}
        image_count = record.n if record else 0
        yield Cell(labels, "Accuracy", accuracy, paper_accuracy, n=image_count)
        yield Cell(labels, "Difference", difference, paper_difference, n=image_count)


def _compute_difference(value: float | None, baseline: float | None) -> float | None:
    return None if value is None or baseline is None else round(value - baseline, 2)
