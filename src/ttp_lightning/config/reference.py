"""`--help` and the option reference, generated from the schema.

Regenerate the reference with: python -m ttp_lightning.config.reference > docs/options.md
"""

import inspect
import re
import textwrap
from collections.abc import Sequence

from omegaconf import MISSING

from ttp_lightning.config.fields import Option, format_value, list_options
from ttp_lightning.config.loading import get_config_directory, get_experiments_directory
from ttp_lightning.config.schema import COMMAND_SCHEMAS, list_forwarded_prefixes

HELP_WIDTH = 100
REGENERATE_COMMAND = "python -m ttp_lightning.config.reference > docs/options.md"
PAGE_HEADER = f"""\
# Options

<!-- Generated from config/schema/. Do not edit. Regenerate with:
{REGENERATE_COMMAND}
-->

Options are written as `key=value`, and lists as `[a,b]`. `--help` prints a command's table, and
`--cfg job` prints every value. [Commands](commands.md) explains what each command does.
"""


def format_help(command: str) -> str:
    """Return the text of `--help` for `command`."""
    rows = _list_command_rows(command)
    key_width = max(len(key) for key, _, _ in rows) + 2
    lines = [
        textwrap.fill(
            f"{description} [{default}]" if default else description,
            HELP_WIDTH,
            initial_indent=key.ljust(key_width),
            subsequent_indent=" " * key_width,
            break_on_hyphens=False,
        )
        for key, default, description in rows
    ]
    summary, examples = _split_docstring(command)
    footer = "Defaults are in brackets. --cfg job prints every value, and -m runs a sweep."
    return "\n\n".join([summary, textwrap.indent(examples, "  "), "\n".join(lines), footer])


def format_reference_page() -> str:
    """Return the content of docs/options.md."""
    sections = [PAGE_HEADER]
    for command in COMMAND_SCHEMAS:
        rows = [
            (f"`{key}`", default if default in ("", "required") else f"`{default}`", description)
            for key, default, description in _list_command_rows(command)
        ]
        summary, examples = _split_docstring(command)
        table = _format_table(("Option", "Default", "Description"), rows)
        sections.append(f"## {command}\n\n{summary}\n\n```bash\n{examples}\n```\n\n{table}")
    method_rows = [
        (f"`{key}`", option.description)
        for key, option in list_options(COMMAND_SCHEMAS["train"]).items()
        if key.startswith("method.")
    ]
    sections.append(
        "## method\n\nEach file in `conf/method/` sets these options of `train`. To set one that "
        "the file omits, write\n`+method.KEY=VALUE`. See [methods](methods.md).\n\n"
        + _format_table(("Option", "Description"), method_rows)
    )
    return "\n".join(sections)


def _split_docstring(command: str) -> tuple[str, str]:
    summary, _, examples = (inspect.getdoc(COMMAND_SCHEMAS[command]) or "").partition("\n\n")
    return summary, textwrap.dedent(examples)


def _list_command_rows(command: str) -> list[tuple[str, str, str]]:
    """Return the key, default and description of each option, without those inside a group."""
    options = list_options(COMMAND_SCHEMAS[command])
    groups = {key for key, option in options.items() if option.is_group}
    rows = [
        (f"{key}.*" if option.keys else key, _format_default(option), _describe_option(key, option))
        for key, option in options.items()
        if option.description and key.rpartition(".")[0] not in groups
    ]
    if "passed_on" in options:
        keys = (re.sub(r"\.$", ".*", prefix).rstrip("=") for prefix in list_forwarded_prefixes())
        description = (
            f"{', '.join(keys)}: forwarded to each run or attack that has the option. method "
            "replaces ttp in the experiment's rows"
        )
        rows.append(("...", "", description))
    return rows


def _format_default(option: Option) -> str:
    if option.default is None:
        return ""
    if option.default == MISSING:
        return "required"
    text = re.sub(r"\$\{oc\.env:(\w+),(.*)\}", r"$\1 or \2", format_value(option.default))
    return text.removesuffix(" or null")


def _describe_option(key: str, option: Option) -> str:
    if not option.is_group:
        return option.description
    roots = (get_config_directory(), get_experiments_directory())
    choices = sorted(path.stem for root in roots for path in (root / key).glob("*.yaml"))
    return f"{option.description}: {', '.join(choices)}"


def _format_table(header: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> str:
    lines = [header, ("---",) * len(header)]
    lines += [(*row[:-1], row[-1].replace("*", r"\*")) for row in rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


if __name__ == "__main__":
    print(format_reference_page(), end="")
