"""FlashAttention-3 in Gluon, for long sequences on Hopper (Shah et al. 2024, arXiv:2407.08608).

Read `forward`, then `loader`, which feeds it through the ring buffers of `rings`, and then `backward`.
`plan` has the guards that choose these kernels over the plain ones, and their tiles.
"""
