"""Creates everything that a running backend holds, and closes it again."""
