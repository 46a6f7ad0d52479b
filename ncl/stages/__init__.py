"""The seven stages. Each has a `run(context)`, in which configs, files and numerics meet."""
