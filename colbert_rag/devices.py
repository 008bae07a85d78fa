"""Choosing a GPU, and staying within its memory."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


def default_device() -> str:
    # Importing torch takes seconds, and Linux shows whether it could find a GPU: NVIDIA, AMD or under WSL.
    if sys.platform == "linux" and not any(Path("/dev", node).exists() for node in ("nvidiactl", "kfd", "dxg")):
        return "cpu"
    import torch

    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


class Budget:
    """How much work a device is given at once. It halves whenever the device's memory runs out."""

    def __init__(self, size: int) -> None:
        self.size = size

    def spend(self, work: Callable[[int], T]) -> T:
        while True:
            size = self.size
            try:
                return work(size)
            except RuntimeError as error:  # MPS has no class for it
                if size == 1 or "out of memory" not in str(error):
                    raise
            self.size = size // 2  # outside the handler, whose traceback holds the failed attempt's tensors
