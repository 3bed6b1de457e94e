"""Linking a caller's own SAP account: what the MCP client is asked, and the pages that the browser sees."""
