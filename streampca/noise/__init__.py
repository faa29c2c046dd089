"""What is not signal: each feature's noise level, gaps, and noise in score maps."""
