"""Config files, and the libraries that build objects from them."""
