"""Mathematics on one block or one small matrix."""
