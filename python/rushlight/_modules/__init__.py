"""Scripted, frozen and loaded modules, as Python sees them."""
