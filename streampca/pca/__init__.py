"""Moments, the fit and the fitted model."""
