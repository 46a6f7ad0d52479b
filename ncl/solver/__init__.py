"""The flow solver. It knows nothing of configs, files or learning."""
