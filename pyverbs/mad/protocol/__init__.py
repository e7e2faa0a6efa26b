"""Messages, request matching, redirection and RMPP. Nothing here does I/O or reads a clock."""
