"""Addresses and paths: from a peer's endpoint to a connected QP."""
