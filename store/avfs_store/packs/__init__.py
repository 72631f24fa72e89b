"""Workspaces outside the store: the one format behind bundles and buckets. docs/packs.md specifies it."""
