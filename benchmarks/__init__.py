"""Measures Rushlight beside its peers."""
