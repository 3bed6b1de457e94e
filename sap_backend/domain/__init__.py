"""The words that every layer shares: ids, object types, deployment status, coverage and errors."""
