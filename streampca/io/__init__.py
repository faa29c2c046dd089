"""Files and Python objects in, files out. It knows no PCA."""
