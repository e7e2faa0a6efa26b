"""From an errno or a status to its cause and cure."""
