"""SAP's CLI, kept warm behind a gate. It decides which request to make, and never makes it."""
