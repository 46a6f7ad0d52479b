"""A config goes in, and jobs come out. Nothing here needs torch."""
