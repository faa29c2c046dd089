"""One reader for each format in `io/formats.py`, and the parts that readers share."""
