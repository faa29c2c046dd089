"""What users hold: models, moments and regressions, with the calls that make and save them."""
