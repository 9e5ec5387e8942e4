"""For the lesson on attention."""
