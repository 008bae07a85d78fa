"""The one family of errors that the library raises."""


class ColBERTError(Exception):
    """Base of every error below."""


class InputError(ColBERTError, ValueError):
    """An argument, document or file is not acceptable."""


class ModelError(InputError):
    """A checkpoint cannot be found or used."""


class LockedError(ColBERTError, TimeoutError):
    """Another thread or process held the index for longer than the time-out."""


class CorruptError(ColBERTError):
    """Stored data is damaged or missing."""


class IncompatibleError(ColBERTError):
    """The index was made with another model, other settings or a newer format."""


class StorageError(ColBERTError, OSError):
    """The operating system refused a read or a write, as on a full or read-only disk."""


class ShardError(ColBERTError):
    """A shard is down, or the cluster could not finish a job."""
