"""The abstract interpreter: values, the store and the evaluator. It knows Python, and no library."""
