"""Benchmarks of answering: attribution, token estimates, and status with a second round."""
