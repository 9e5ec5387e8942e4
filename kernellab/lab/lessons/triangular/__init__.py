"""For the lesson on `triu` and `tril`."""
