"""Finds a checkpoint's folder, downloading it from the Hugging Face Hub when needed."""

from pathlib import Path
from typing import Any

from ..errors import ModelError
from ..progress import QUIET_SECONDS

_FILES = ["*.json", "*.txt", "*.model", "*.safetensors", "artifact.metadata", "*/pytorch_model.bin"]
_EXPORTS = ["onnx/*", "openvino/*"]


def cached_folder(name: str, revision: str | None) -> Path | None:
    """The checkpoint's folder if it is on this machine. A download may have left it incomplete."""
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name, "config.json", revision=revision)
    except ValueError:
        return None
    return Path(config).parent if isinstance(config, str) else None


def complete_folder(name: str, revision: str | None = None, with_code: bool = False) -> Path:
    if Path(name).is_dir():
        return Path(name)
    if Path(name).is_absolute() or name.startswith("."):
        raise ModelError(f"There is no model folder at {name!r}.")
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class PatientBar(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"delay": QUIET_SECONDS, "leave": False})

    def download(patterns: list[str]) -> Path:
        return Path(
            snapshot_download(
                name,
                revision=revision,
                allow_patterns=patterns,
                ignore_patterns=_EXPORTS,
                tqdm_class=PatientBar,
            )
        )

    try:
        folder = download(_FILES + ["*.py"] * with_code)
        return folder if any(folder.glob("*.safetensors")) else download(["pytorch_model*.bin"])
    except Exception as error:  # the client raises its HTTP library's errors as well as its own
        raise ModelError(f"{name!r} is not a folder, and the Hugging Face Hub did not supply it: {error}") from error
