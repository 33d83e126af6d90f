"""The progress bar that all commands use."""

import sys
import threading

from tqdm import tqdm

BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"

# tqdm's default multiprocessing lock starts a resource tracker process.
tqdm.set_lock(threading.RLock())


def create_progress_bar(
    title: str, total: float, initial: float = 0, is_visible: bool = True
) -> tqdm:
    """Return a bar on stderr that runs from `initial` to `total`."""
    # A log file keeps every redraw, so redraw rarely unless stderr is a terminal.
    interval_seconds = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=title,
        disable=not is_visible,
        total=total,
        initial=initial,
        bar_format=BAR_FORMAT,
        mininterval=interval_seconds,
        maxinterval=2 * interval_seconds + 10,
        miniters=0,
        smoothing=0.02,
    )
