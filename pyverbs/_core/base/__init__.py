"""What every verbs object stands on: the loader, handles and field tables."""
