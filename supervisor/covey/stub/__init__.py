"""A stand-in for a model provider: a loopback server that answers from a script."""
