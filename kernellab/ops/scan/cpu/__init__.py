"""The scans on the CPU, in Numba."""
