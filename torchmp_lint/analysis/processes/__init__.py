"""Children: how they start, and what is pickled on the way to them."""
