"""What skills, memory and MCP wrappers share: they are Markdown and scripts under `.agents/` in a workspace."""
