"""Compiling and running CPU kernels. Importing a module of this package loads Numba."""
