"""Progress bars that appear only once work has gone on for a while."""

import threading

from tqdm import tqdm

QUIET_SECONDS = 3


class _Bar(tqdm):
    """tqdm's own lock is multiprocessing's, which fixes the process's start method and may start a child."""


_Bar.set_lock(threading.RLock())


def progress_bar(label: str, total: int | None, unit: str, shown: bool = True) -> tqdm:
    # The text bar, not tqdm.auto: that one warns in notebooks that lack widgets.
    return _Bar(desc=label, total=total, unit=f" {unit}", delay=QUIET_SECONDS, disable=not shown, leave=False)
