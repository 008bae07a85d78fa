"""Benchmarks on BEIR-layout folders. docs/benchmarks.md has the commands and the current figures."""
