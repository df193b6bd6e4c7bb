"""Kernel confinement, for commands and for the workers that run guest code."""
