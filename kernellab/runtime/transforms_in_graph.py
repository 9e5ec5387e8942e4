"""Importing this tells `torch.compile` to keep our transformable functions whole."""

import torch

from kernellab.runtime.transforms import KEPT_WHOLE

torch.compiler.allow_in_graph(KEPT_WHOLE)
