"""The contract of every operation. Listing one in `kernellab.ops.OPERATIONS` is enough to test it here."""
