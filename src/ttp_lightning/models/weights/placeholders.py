"""Inert substitutes for the classes that a checkpoint names beside its weights.

torch's `weights_only` unpickler rejects a whole file for one unknown class, such as the
argparse.Namespace of a training script. With a placeholder allowed under that name it reads the
file, and the real class is neither imported nor run.
"""

import pickle
from collections import OrderedDict
from typing import Any

# Functions and lowercase classes that only rebuild a value.
VALUE_BUILDERS = (
    *("numpy.", "datetime.", "collections.", "functools.partial", "copyreg._reconstructor"),
    *("builtins.range", "builtins.slice", "builtins.frozenset", "builtins.bytes", "re._compile"),
)
# The unpickler inserts items only into objects whose type is exactly a container that it supports.
CONTAINERS = {"collections.defaultdict": OrderedDict, "collections.deque": list}


def create_placeholder(global_name: str) -> type:
    """Return a class that substitutes for the pickled global `global_name`."""
    is_class = global_name.rpartition(".")[2].lstrip("_")[:1].isupper()

    class CallHandler(type):
        def __call__(cls, *args: object) -> object:
            # An arbitrary function may compute the weights, so its call cannot be dropped.
            if not is_class and not global_name.startswith(VALUE_BUILDERS):
                raise pickle.UnpicklingError(f"Unsupported call of GLOBAL {global_name}")
            container = CONTAINERS.get(global_name)
            return container() if container else object.__new__(Placeholder)

    class Placeholder(metaclass=CallHandler):
        def __new__(cls, *args: object) -> Any:
            # Takes both attributes and items, so it also serves for subclasses of dict.
            return OrderedDict()

        def __setstate__(self, state: object) -> None:
            if isinstance(state, dict):
                vars(self).update(state)

    return Placeholder
