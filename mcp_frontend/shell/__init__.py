"""`datasphere-mcp call`: tools from the shell."""
