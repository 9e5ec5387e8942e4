"""Other people's programs: recording their calls, and sending those calls to our kernels."""
