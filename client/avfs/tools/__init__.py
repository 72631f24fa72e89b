"""A workspace as tools for a model: plain functions from arguments to text. See docs/tools.md."""

from avfs.tools._tools import Tools

__all__ = ["Tools"]
