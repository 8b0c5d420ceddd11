"""A project's structure, from its files' indexes: what names mean, what code may do, and where to start."""
