"""Fine-tuning, on sentence-transformers' trainer and losses."""

import importlib.util

if _missing := [name for name in ("accelerate", "datasets") if importlib.util.find_spec(name) is None]:
    raise ModuleNotFoundError(f"Training needs more packages: pip install {' '.join(_missing)}", name=_missing[0])
