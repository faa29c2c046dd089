"""Opening stores, and writing results so that nothing is lost."""
