"""DEV, QAS, PRD and FILES, each with its source and index, and the one way from a caller to them."""
