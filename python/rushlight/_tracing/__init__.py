"""The tracer. Every module here but `current` imports torch, so `_trace` imports them on first use.

`recording` runs a function under `modes` and `patches`. They report to `operators`, `escapes`, `calls` and
`attributes`, which ask the `tracer` to add nodes to a `program`.

Python's own state is found apart from that. `stepping` reports each instruction to the `frame_watcher`, `accesses` and
`lookups` work out what it reads, and `reads` keeps that until it becomes the checks of a `state_guard`.
"""
