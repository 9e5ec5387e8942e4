"""The Numba kernels, and what runs them."""
