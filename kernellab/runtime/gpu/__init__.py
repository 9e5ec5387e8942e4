"""Compiling and launching Triton kernels, on a GPU or in the interpreter."""
