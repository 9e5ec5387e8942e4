"""For the lesson on scans."""
