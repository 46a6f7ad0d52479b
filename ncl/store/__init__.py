"""What ncl keeps on disk. Nothing here imports torch."""
