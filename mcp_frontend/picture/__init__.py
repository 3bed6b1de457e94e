"""The lineage picture: an MCP App, and the same page saved to a file."""

DRAWN_TOOLS = ("get_dependencies", "trace_column", "describe_space", "get_impact", "explain_column")
