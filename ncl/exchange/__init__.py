"""Outside data in, and trained closures out."""
