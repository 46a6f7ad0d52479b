"""From a config to jobs, and from the store to what a person browses. No torch."""
