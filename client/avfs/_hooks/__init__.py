"""Logging the tool calls of agent CLIs through their hooks."""

AGENTS = ("claude-code", "codex", "gemini")
