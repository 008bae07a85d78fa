"""Calls a hook before every write, sync, truncation and removal that SQLite or the library makes."""

import _sqlite3
import contextlib
import ctypes
import errno
import io
import os
from ctypes import CFUNCTYPE, c_char_p, c_int, c_int64, c_void_p
from pathlib import Path

import pytest

SQLITE_IOERR, SQLITE_FULL = 10, 13
# Places, in pointers, within SQLite's sqlite3_vfs and sqlite3_io_methods on a 64-bit machine.
OPEN, DELETE, METHOD_COUNT = 5, 6, 19
FILE_METHODS = {"write": (3, [c_void_p, c_int, c_int64]), "truncate": (4, [c_int64]), "sync": (5, [c_int])}
_callbacks = []  # an open file may call them after the hook is gone


def _pointers(address):
    return ctypes.cast(address, ctypes.POINTER(c_void_p))


@contextlib.contextmanager
def watched(hook):
    """`hook(action, path)` fails the call by raising OSError. It sees files opened inside the block."""
    active = [hook]

    def call(action, path):
        for function in active:
            function(action, Path(os.fsdecode(path)))

    with pytest.MonkeyPatch.context() as patch, _watching_sqlite(call):
        _watch_python(patch, call)
        try:
            yield
        finally:
            active.clear()


def _watch_python(patch, call):
    real_fsync, real_unlink, real_open = os.fsync, Path.unlink, Path.open

    class Writer(io.FileIO):
        def write(self, data):
            call("write", self.name)
            return super().write(data)

    def fsync(descriptor):
        call("sync", os.readlink(f"/proc/self/fd/{descriptor}"))  # noqa: PTH115
        real_fsync(descriptor)

    def unlink(path):
        call("delete", path)
        real_unlink(path)

    def open(path, mode="r", *args, **options):
        return Writer(path, "x") if mode == "xb" else real_open(path, mode, *args, **options)

    patch.setattr(os, "fsync", fsync)
    patch.setattr(Path, "unlink", unlink)
    patch.setattr(Path, "open", open)


@contextlib.contextmanager
def _watching_sqlite(call):
    find = getattr(ctypes.CDLL(getattr(_sqlite3, "__file__", None)), "sqlite3_vfs_find", None)
    if find is None or not Path("/proc/self/fd").is_dir():
        pytest.skip("needs Linux, and a Python whose SQLite exports its symbols")
    find.restype = c_void_p
    system = _pointers(find(None))
    originals = system[OPEN], system[DELETE]

    def outcome(*events):
        try:
            for action, path in events:
                call(action, path)
        except OSError as error:
            return SQLITE_FULL if error.errno == errno.ENOSPC else SQLITE_IOERR
        return 0

    def replace(table, place, arguments, function):
        kind = CFUNCTYPE(c_int, c_void_p, *arguments)
        original = kind(table[place])
        _callbacks.append(kind(lambda *values: function(original, *values)))
        table[place] = ctypes.cast(_callbacks[-1], c_void_p)

    def open_file(original, vfs, name, file, flags, out_flags):
        if (code := original(vfs, name, file, flags, out_flags)) or not name:
            return code
        path = ctypes.string_at(name)
        methods = (c_void_p * METHOD_COUNT)(*_pointers(_pointers(file)[0])[:METHOD_COUNT])
        _callbacks.append(methods)
        for action, (place, arguments) in FILE_METHODS.items():
            events = [(action, path)]
            if action == "sync" and path.endswith(b"-journal"):  # SQLite syncs a new journal's folder with it
                events.append(("sync", Path(os.fsdecode(path)).parent))
            replace(methods, place, arguments, lambda real, *values, events=events: outcome(*events) or real(*values))
        _pointers(file)[0] = ctypes.addressof(methods)
        return 0

    def delete_file(original, vfs, name, syncs_folder):
        code = outcome(("delete", name)) or original(vfs, name, syncs_folder)
        return code or outcome(*[("sync", Path(os.fsdecode(name)).parent)] * bool(syncs_folder))

    replace(system, OPEN, [c_void_p, c_void_p, c_int, c_void_p], open_file)
    replace(system, DELETE, [c_char_p, c_int], delete_file)
    try:
        yield
    finally:
        system[OPEN], system[DELETE] = originals


class PowerCuts:
    """A hook that keeps what a disk is sure to hold: files as last synced, in folders as last synced."""

    def __init__(self, root):
        self.root = root
        self.contents = {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}
        self.listed = set(self.contents)
        self.moments = []

    def __call__(self, action, path):
        self.moments.append(self.possibilities())
        if action == "sync" and path.is_dir():
            self.listed = {file for file in self.listed if file.parent != path} | set(
                filter(Path.is_file, path.iterdir())
            )
        elif action == "sync":
            self.contents[path] = path.read_bytes()

    def possibilities(self):
        """For each file, what a cut now might leave of it, the least first. None is no file."""
        present = {path: path.read_bytes() for path in self.root.rglob("*") if path.is_file()}
        choices = {}
        for path in sorted(self.listed | present.keys()):
            synced, now = self.contents.get(path, b""), present.get(path)
            torn = now and now[: len(now) // 2] + synced[len(now) // 2 :]
            choices[path.relative_to(self.root)] = [synced if path in self.listed else None, synced, torn, now]
        return choices
