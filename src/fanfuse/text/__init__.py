"""Tokenisation, stemming, identifier normalisation and sanitising of text."""
