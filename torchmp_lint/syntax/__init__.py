"""Read one file: an index of what it defines and refers to, and its code, lowered a chunk at a time."""
