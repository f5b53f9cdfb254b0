"""Finds the source of Python's functions, and reads their annotations."""
