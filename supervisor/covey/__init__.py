"""Covey runs many sandboxed AI-agent capsules on one Linux host."""
