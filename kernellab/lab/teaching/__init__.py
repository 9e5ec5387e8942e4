"""Handouts and grading.

Read `documents` first. `handouts` takes out what `solutions` finds. `grading` gives each of the `submissions`
to a `session`, which runs it in a process that `limits` watches.
"""
