"""Compressed stores."""
