"""Where the index gets definitions from: one small protocol, and a tenant behind it."""
