"""Earlier definitions. Unlike the index this is the users' data, and is never rebuilt."""
