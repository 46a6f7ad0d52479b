"""What a closure costs for its error, beside ladders of finer grids without one."""
