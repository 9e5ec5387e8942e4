"""The calls that the lessons time, and where their figures come from."""
