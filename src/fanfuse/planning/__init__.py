"""Turns a question into a `Plan`. It never reads search results."""
