"""Peak private memory, on Linux. Mapped files are left out: the system takes their pages back at will."""

import re
import threading
from pathlib import Path


def private_bytes():
    return 1_024 * int(re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[1])


class PeakPrivateMemory:
    def __enter__(self):
        self.start = self.peak = private_bytes()
        self._done = threading.Event()
        self._sampler = threading.Thread(target=self._sample)
        self._sampler.start()
        return self

    def _sample(self):
        while not self._done.wait(0.01):
            self.peak = max(self.peak, private_bytes())

    def __exit__(self, *error):
        self._done.set()
        self._sampler.join()
        self.peak = max(self.peak, private_bytes())
        self.growth = self.peak - self.start
