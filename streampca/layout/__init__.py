"""Labelled data of any shape as a matrix of samples and features, and back."""
