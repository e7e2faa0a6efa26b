"""No mistake made in Python crashes the process or corrupts memory. A file for each kind of mistake."""
