"""The capsule worker of an agent: it decides what the agent does next."""
