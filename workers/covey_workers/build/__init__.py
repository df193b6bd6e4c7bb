"""Compiles components, once, into the cache."""
