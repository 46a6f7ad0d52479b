"""Closure models: modules built as `Closure(flow, **options)` that map `u` to a force."""
