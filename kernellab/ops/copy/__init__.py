"""The strided copy: the tuned kernels of `cat`, which triangles and a staged `out=` use too.

Read `plan` first. It turns layouts into `copies`, and `routing` gives each the first path that admits it.
Then come `gpu/plan`, `gpu/launch` and `gpu/kernels`, or the same three in `cpu/`.
"""
