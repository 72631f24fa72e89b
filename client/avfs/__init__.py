"""The avfs SDK."""
