"""Joins encoding, search and storage, which know nothing of one another."""
