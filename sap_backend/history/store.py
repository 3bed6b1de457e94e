"""The history of one tenant or folder."""
