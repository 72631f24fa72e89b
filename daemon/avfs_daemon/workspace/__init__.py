"""The live state of a workspace, with POSIX rules and no FUSE."""
