"""The dashboard command: save a workspace in a W&B project."""

from collections.abc import Sequence
from typing import Any

from ttp_lightning.config.schema import DashboardSettings
from ttp_lightning.core.errors import UserError, format_error
from ttp_lightning.core.extras import require_extra
from ttp_lightning.models.registry import resolve_model_names
from ttp_lightning.tracking import BLACK_BOX_KEY, format_rate_key, format_validation_key

STEP_KEY = "trainer/global_step"


def run_dashboard(settings: DashboardSettings) -> None:
    """Build the workspace and upload it."""
    assert settings.entity is not None  # The schema requires it.
    victims = resolve_model_names(settings.victims)
    workspace = build_workspace(settings.entity, settings.project, victims)
    try:
        workspace.save()
    except Exception as error:  # The client's errors have no narrower base class.
        raise UserError(f"Saving the W&B workspace failed: {format_error(error)}") from error


def build_workspace(entity: str, project: str, victims: Sequence[str]) -> Any:
    """Return the `wandb_workspaces` Workspace for runs that score `victims`, without saving it."""
    require_extra("dashboard", "wandb_workspaces", "The dashboard command")
    import wandb_workspaces.reports.v2 as panels
    from wandb_workspaces.workspaces import Section, Workspace

    # The grouping tags include eps, so that no bar is a mean over budgets.
    bar_plots = [
        panels.BarPlot(
            title=f"Target rate (%) by {title}",
            metrics=[panels.SummaryMetric(key) for key in metric_keys],
            groupby=panels.Config(grouping_tag),
            groupby_aggfunc="mean",
            range_x=(0, 100),
        )
        for title, metric_keys, grouping_tag in (
            ("target, on unseen victims", [BLACK_BOX_KEY], "by_target"),
            ("victim", list(map(format_rate_key, victims)), "by_method"),
        )
    ]
    budget_plot = panels.ScatterPlot(
        title="Target rate (%) on unseen victims, by eps",
        x=panels.Config("by_eps"),
        y=panels.SummaryMetric(BLACK_BOX_KEY),
    )
    curve_keys = {
        "Held-out target rate (%)": list(map(format_validation_key, victims)),
        "Loss": ["loss"],
        "White-box rate on training batches": ["white_box_rate"],
        "Throughput": ["images_per_second"],
    }
    panels_by_section: dict[str, Any] = {
        "Transfer": [*bar_plots, budget_plot],
        "Training": [
            panels.LinePlot(title=title, x=STEP_KEY, y=list(keys))
            for title, keys in curve_keys.items()
        ],
        "Outputs": [
            panels.MediaBrowser(media_keys=["samples"]),
            panels.WeavePanelSummaryTable(table_name="results"),
        ],
    }
    sections = [
        Section(name=name, panels=section_panels, is_open=True)
        for name, section_panels in panels_by_section.items()
    ]
    return Workspace(entity=entity, project=project, name="Targeted transfer", sections=sections)
