"""`multiprocessing`, `concurrent.futures` and launchers."""
