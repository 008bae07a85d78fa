"""Progress bars that appear only once work has gone on for a while."""

from tqdm import tqdm

QUIET_SECONDS = 3


def progress_bar(label: str, total: int | None, unit: str, shown: bool = True) -> tqdm:
    # The text bar, not tqdm.auto: that one warns in notebooks that lack widgets.
    return tqdm(desc=label, total=total, unit=f" {unit}", delay=QUIET_SECONDS, disable=not shown, leave=False)
