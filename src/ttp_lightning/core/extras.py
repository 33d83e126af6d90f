"""Optional dependencies, which the package's extras install."""

from importlib.util import find_spec

from ttp_lightning.core.errors import Unavailable


def require_extra(extra_name: str, module_name: str, feature: str) -> None:
    """Raise Unavailable, with the install command, unless `module_name` is installed.

    `feature` names what needs the module, and `extra_name` is the extra that provides it.
    """
    if find_spec(module_name) is None:
        raise Unavailable(
            f"{feature} requires {module_name}, which is not installed. In the ttp-lightning "
            f"checkout, run: pip install '.[{extra_name}]'"
        )
