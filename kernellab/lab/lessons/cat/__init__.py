"""For the start page and the lessons on `cat`."""
