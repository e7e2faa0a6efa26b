"""Queue pairs, and the other queues that take requests."""
