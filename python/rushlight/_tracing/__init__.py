"""The tracer. Every module here but `current` imports torch, so `_trace` imports them on first use.

`recording` runs a function under `modes` and `patches`. They report to `operators`, `escapes`, `calls` and
`attributes`, which ask the `tracer` to add nodes to a `program`.

The Python state that the function depends on is found separately. `stepping` reports each bytecode instruction to the
`frame_watcher`, `accesses` and `lookups` work out what it reads, and `reads` collects that until it becomes the checks
of a `state_guard`.

A value is *followed* if the trace computes it again in each call, as it does `x.size(0) * 2`. It is *assumed* if the
trace keeps it as a constant behind a guard, as in `range(x.size(0))`. Code that allows neither is *refused*.
"""
