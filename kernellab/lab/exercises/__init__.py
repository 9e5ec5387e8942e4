"""A module `lessonNN` for each lesson, with its `EXERCISES`. The catalogue finds them by itself."""
