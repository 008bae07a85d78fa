"""Portable vector operations for numba: the only code that knows one CPU from another."""
