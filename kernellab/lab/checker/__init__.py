"""Exercises and their checker. The exercises themselves are in `kernellab.lab.exercises`."""
