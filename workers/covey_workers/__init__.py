"""The processes that run guest code. Nothing here imports the supervisor."""
