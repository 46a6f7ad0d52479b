"""Built-in and users' parts, such as closures: what identifies one, and the one loader."""
