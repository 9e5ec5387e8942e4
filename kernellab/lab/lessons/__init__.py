"""The pictures and experiments that belong to one family's lessons."""
