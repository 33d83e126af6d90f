"""The audit command: an attack suite on each victim, a verdict, and report.html."""

from tabulate import tabulate

from ttp_lightning.auditing import tables
from ttp_lightning.auditing.estimate import describe_estimate, describe_plan
from ttp_lightning.auditing.findings import Findings
from ttp_lightning.auditing.generator import TRAINING_IMAGES_DIRECTORY
from ttp_lightning.auditing.plan import plan_audit
from ttp_lightning.auditing.report import save_report
from ttp_lightning.auditing.suite import Suite
from ttp_lightning.auditing.verdict import FAIL, INCONCLUSIVE
from ttp_lightning.auditing.wording import describe_verdict
from ttp_lightning.config.schema import AuditSettings
from ttp_lightning.core.errors import Inconclusive, RateTooHigh
from ttp_lightning.reports.console import format_path, print_fields
from ttp_lightning.reports.html_page import PAGE_FILE
from ttp_lightning.storage.output_directory import claim_files, lock_output_directory

CONCLUSION_FILES = (PAGE_FILE, tables.SUMMARY_FILE, tables.WORST_CASE_FILE)
GATE_ERRORS = {FAIL: RateTooHigh, INCONCLUSIVE: Inconclusive}


def run_audit(settings: AuditSettings) -> None:
    """Run or resume the audit. With `fail_above`, raise unless every victim passes."""
    plan = plan_audit(settings)
    print_fields(describe_plan(plan))
    suite = Suite(plan)
    print_fields(describe_estimate(suite))
    if settings.dry_run:
        return
    directory = plan.output_directory
    with lock_output_directory(directory):
        claim_files(directory, [*CONCLUSION_FILES, TRAINING_IMAGES_DIRECTORY])
        # An interrupted audit must not leave the verdict on an earlier model in place.
        for name in CONCLUSION_FILES:
            (directory / name).unlink(missing_ok=True)
        findings = Findings(plan, suite.run())
        tables.save_summary(findings, directory)
        tables.save_worst_cases(findings, directory)
        save_report(findings, directory)
    _print_findings(findings)
    print(f"\nSaved {format_path(directory / PAGE_FILE)}", flush=True)
    worst = findings.worst_victim
    if error_type := GATE_ERRORS.get(worst.verdict.status):
        if settings.fail_above is not None:
            raise error_type(
                f"The verdict on {worst.name} at fail_above={settings.fail_above:g}% is "
                f"{worst.verdict.status}."
            )
        print("The exit status is 0, because fail_above is unset.")


def _print_findings(findings: Findings) -> None:
    _print_table(tables.list_surrogate_rows(findings))
    for victim in findings.victims:
        accuracy = tables.format_rate(victim.outcomes.compute_accuracy())
        print(f"\nTarget rates on {victim.name}, whose clean accuracy is {accuracy}:")
        _print_table(tables.list_attack_rows(findings, victim))
    if difference_rows := tables.list_difference_rows(findings):
        _print_table(difference_rows)
    for victim in findings.victims:
        print(f"\n{victim.name}: {victim.verdict.status.upper()}")
        print(describe_verdict(findings, victim), *(o.remedy for o in victim.verdict.obstacles))


def _print_table(rows: tables.Rows) -> None:
    print("\n" + tabulate(rows, headers="keys", disable_numparse=True))
