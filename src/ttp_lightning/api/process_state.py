"""What a run inside a long-lived process needs: state restoration and a check for stale modules."""

import inspect
import logging
import pkgutil
import signal
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType

import torch

from ttp_lightning.core.errors import UserError
from ttp_lightning.core.source_code import compute_target_digests

# `build_trainer` sets the levels of these loggers.
LIGHTNING_LOGGERS = (
    "pytorch_lightning",
    "pytorch_lightning.callbacks",
    "pytorch_lightning.profilers",
    "lightning_fabric",
)

# By `_target_`: the spec of its module, which a reload replaces, and the digest of its source.
_first_seen_sources: dict[str, tuple[object, str]] = {}


@contextmanager
def preserve_process_state() -> Iterator[None]:
    """Enable gradients, and afterwards restore the random state and the global flags of torch.

    The SystemExit with which a run ends on Ctrl-C becomes a KeyboardInterrupt.
    """
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(range(torch.cuda.device_count())))
        stack.enter_context(warnings.catch_warnings())
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        stack.callback(_restore_determinism, torch.get_deterministic_debug_mode())
        if torch.cuda.is_available():
            stack.enter_context(torch.cuda.device(torch.cuda.current_device()))
        for logger in map(logging.getLogger, LIGHTNING_LOGGERS):
            stack.callback(logger.setLevel, logger.level)
        try:
            yield
        except SystemExit as error:
            # Before the first step, Lightning handles the interrupt itself and exits with 1.
            if error.code == 128 + signal.SIGINT or isinstance(
                error.__context__, KeyboardInterrupt
            ):
                raise KeyboardInterrupt from None
            raise


def _restore_determinism(debug_mode: int) -> None:
    if torch.get_deterministic_debug_mode() != debug_mode:
        torch.use_deterministic_algorithms(debug_mode > 0, warn_only=debug_mode == 1)


def require_current_source(config: object) -> None:
    """Raise UserError unless each `_target_` in `config` runs the code that the run hash covers.

    The hash reads source files, so it misses a class in `__main__`, and it would attribute an
    edited file's content to the module that was imported before the edit.
    """
    for name, digest in compute_target_digests(config).items():
        if name.startswith("__main__."):
            raise UserError(
                f"_target_={name} is defined in a script or notebook, where neither the run hash "
                "nor the commands can find its source. Move it to a module, such as mine.py."
            )
        module = _import_defining_module(name)
        spec = getattr(module, "__spec__", None)
        first_spec, first_digest = _first_seen_sources.get(name, (None, digest))
        if module is not None and spec is first_spec and digest != first_digest:
            raise UserError(
                f"The source of _target_={name} changed after this process imported it. Call "
                f"importlib.reload({module.__name__}), or restart the process."
            )
        _first_seen_sources[name] = spec, digest


def _import_defining_module(name: str) -> ModuleType | None:
    """Return the module of the object `name`, or None. Instantiation reports an invalid name."""
    try:
        return inspect.getmodule(pkgutil.resolve_name(name))
    except Exception:  # The user's module can raise anything on import.
        return None
