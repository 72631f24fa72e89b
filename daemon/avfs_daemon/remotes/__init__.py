"""Pushing to and pulling from object storage. Only the daemon talks to a remote: a worker asks it."""
