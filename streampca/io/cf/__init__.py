"""The CF conventions, which say what stored numbers and their attributes mean."""
