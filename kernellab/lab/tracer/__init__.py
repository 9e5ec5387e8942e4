"""The tracer behind the access pictures and the exercise checker.

It runs a call's Triton launches in the interpreter, notes every access, and lets none leave a known tensor.
"""
