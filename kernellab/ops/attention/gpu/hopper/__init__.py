"""FlashAttention-3 in Gluon, for long sequences on Hopper (Shah et al. 2024, arXiv:2407.08608).

Read `forward`, and `groups` for its pieces. `program` gives each warp its part: the `scheduler` and the
`loader` feed the warp groups through the ring buffers of `rings`. Then read `backward`.
On the host, `guards` chooses these kernels over the plain ones, `plan` sizes them, and `launch` starts them.
"""
