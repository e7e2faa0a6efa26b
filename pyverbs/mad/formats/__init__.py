"""Wire formats: the numbers of the specification, field tables, and the standard attributes."""
