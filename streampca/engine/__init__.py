"""Runs passes over a matrix, in bounded memory. It knows no solver."""
