"""The avfs daemon: live workspaces, their mounts, and the gRPC API."""
