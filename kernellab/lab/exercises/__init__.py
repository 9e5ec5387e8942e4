"""A module for each lesson, with its `EXERCISES`. The checker finds them by itself."""
