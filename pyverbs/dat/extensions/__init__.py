"""Extension tables: their registry, their one entry point, and the two that are built in."""
