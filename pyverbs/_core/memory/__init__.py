"""Protection domains, and the memory that is registered in them."""
