"""The worker that runs one hook of one session."""
