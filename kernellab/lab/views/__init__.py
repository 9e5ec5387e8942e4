"""Seeing inside a Triton kernel: the access picture and the compiler view, live or recorded."""
