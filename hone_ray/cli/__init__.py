"""The `hone-ray` command, and the files that it reads and writes."""
