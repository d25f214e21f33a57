"""Metrics, significance, costs, diagnosis, tuning and the verdict."""
