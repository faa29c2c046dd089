"""Building a result beside its target, and moving it into place so that nothing is lost."""
