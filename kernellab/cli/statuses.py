"""The exit codes that all commands share."""

FAILED = 1
BAD_INPUT = 2
INTERRUPTED = 130
