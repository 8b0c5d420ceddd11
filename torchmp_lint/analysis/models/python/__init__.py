"""Built-ins, the standard library, and calls that are not known."""
