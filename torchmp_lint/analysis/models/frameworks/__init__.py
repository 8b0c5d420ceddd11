"""Frameworks that build loaders or start processes for their users, one to a file."""
