"""Stages that adjust the lists before RRF or reorder the hits after it, one in each file."""
