"""Runs each compared system with recorded plans and cached searches."""
