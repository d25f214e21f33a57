"""The arithmetic of Reciprocal Rank Fusion."""
