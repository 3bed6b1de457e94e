"""DEV, QAS and PRD, each with its connection and index, and the one way from a caller to them."""
