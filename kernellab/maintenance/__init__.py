"""The commands that keep the repository's recorded figures, tables and notebooks up to date."""
