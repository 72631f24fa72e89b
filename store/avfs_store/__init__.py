"""The content-addressed store: objects, history and workspace records in LMDB. docs/format.md specifies it."""
