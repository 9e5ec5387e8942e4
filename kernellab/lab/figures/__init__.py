"""Timings as tables, plots and widgets, for any operation."""
