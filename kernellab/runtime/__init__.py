"""What all operations share: layouts, guards, back ends, launches and threads."""
