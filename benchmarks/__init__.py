"""What the binding costs, beside C and other bindings. Run with `make bench`."""
