"""Runs the searches of one request and pools their results."""
