"""What is wrong with a fabric: the rules, their findings, and the snapshots that a sweep is compared with."""
