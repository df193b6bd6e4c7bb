"""The worker of a process driver."""
