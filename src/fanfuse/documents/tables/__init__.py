"""Parses tables as people save them: with titles, notes, totals and several tables in one sheet."""
