"""Checks of model, target and Trainer argument names.

They read the source of timm and Lightning, because importing either takes several seconds.
"""

import ast
import difflib
import re
from collections.abc import Iterable
from functools import cache

from ttp_lightning.core.classes import get_class_table
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.files import find_package_directory
from ttp_lightning.core.model_names import (
    BUILT_IN_NAMES,
    describe_unknown_model,
    implies_imagenet,
    is_custom_model,
)


def check_model_names(option_name: str, names: Iterable[str]) -> None:
    """Raise UserError for a name that cannot be a model. The model registry has the exact check."""
    for name in names:
        if not (name in BUILT_IN_NAMES or is_custom_model(name) or is_possible_timm_name(name)):
            reason = describe_unknown_model(name, _list_literal_timm_names())
            raise UserError(f"{option_name}={name} {reason}")


def is_possible_timm_name(name: str) -> bool:
    """Whether timm registers the architecture of `name` in a module that also contains the tag.

    Some modules build `architecture.tag` in a loop, so a search for the full name would miss it.
    """
    architecture, separator, tag = name.partition(".")
    source = _read_timm_sources().get(architecture)
    if source is None:
        return False
    return not separator or any(f"{start}{tag}{end}" in source for start in ".'\"" for end in "'\"")


def check_target(target: list[str] | None, model_names: Iterable[str]) -> None:
    """Resolve `target` if all models are ImageNet's. Other class tables need the model's files."""
    if target is not None and all(map(implies_imagenet, model_names)):
        get_class_table().resolve_all(target)


def check_trainer_arguments(names: Iterable[str]) -> None:
    """Raise UserError for a name that is not a parameter of Lightning's Trainer."""
    valid_names = list_trainer_arguments()
    for name in sorted(set(names) - set(valid_names)):
        matches = difflib.get_close_matches(name, valid_names, n=1)
        hint = f" Did you mean trainer.{matches[0]}?" if matches else ""
        raise UserError(f"trainer.{name} is not an argument of Lightning's Trainer.{hint}")


@cache
def list_trainer_arguments() -> list[str]:
    """Return the parameter names of the installed Lightning's Trainer."""
    path = find_package_directory("pytorch_lightning") / "trainer/trainer.py"
    module = ast.parse(path.read_bytes())
    (trainer,) = (node for node in module.body if getattr(node, "name", "") == "Trainer")
    methods = (node for node in ast.iter_child_nodes(trainer) if isinstance(node, ast.FunctionDef))
    (constructor,) = (method for method in methods if method.name == "__init__")
    return [argument.arg for argument in constructor.args.kwonlyargs]


@cache
def _read_timm_sources() -> dict[str, str]:
    """Return the source of the module that registers each timm architecture."""
    paths = (find_package_directory("timm") / "models").rglob("*.py")
    return {
        architecture: source
        for source in (path.read_text(encoding="utf-8") for path in paths)
        for architecture in re.findall(r"@register_model\s+def (\w+)", source)
    }


def _list_literal_timm_names() -> list[str]:
    sources = "".join(dict.fromkeys(_read_timm_sources().values()))
    keys = re.findall(r"""\n    ['"](\w+)\.([\w.-]+)['"]:""", sources)
    return [
        f"{architecture}.{tag}"
        for architecture, tag in keys
        if architecture in _read_timm_sources() and tag != "untrained"
    ]
