"""The tracer. Every module here but `current` imports torch, so `_trace` imports them on first use.

`recording` runs a function under `modes` and `patches`. They report to `operators`, `escapes`, `calls` and
`attributes`, which ask the `tracer` to add nodes to a `program`.
"""
