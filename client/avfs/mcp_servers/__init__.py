"""MCP servers as Python code in a workspace. See docs/mcp-servers.md."""

from avfs.mcp_servers._pool_client import Pool, Running
from avfs.mcp_servers._runtime import Result
from avfs.mcp_servers._servers import McpServers, Server

__all__ = ["McpServers", "Pool", "Result", "Running", "Server"]
