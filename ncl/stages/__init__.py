"""The only place where configs, files and numerics meet."""
