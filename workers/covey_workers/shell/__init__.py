"""The worker that runs commands."""
