"""How providers differ."""
