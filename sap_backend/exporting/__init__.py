"""An environment as files for git, or as events for a data catalog."""
