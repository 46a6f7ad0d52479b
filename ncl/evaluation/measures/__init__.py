"""Each file here lists its `MEASURES` and holds their observers. Nothing else need name it."""
