"""Attention on the CPU, compiled by Numba."""
