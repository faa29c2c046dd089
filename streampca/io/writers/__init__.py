"""One writer for each format in `io/formats.py` that can be written."""
