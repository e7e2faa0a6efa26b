"""The private core: one extension, and the plain Python that it leans on."""
