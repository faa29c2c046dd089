"""Files in, as lazy labelled arrays."""
