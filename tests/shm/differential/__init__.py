"""Random verbs programs, run step by step on shm0 and on another device, which must agree."""
