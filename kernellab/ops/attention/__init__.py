"""Attention on dense, nested and packed tensors."""
