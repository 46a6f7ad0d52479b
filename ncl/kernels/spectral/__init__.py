"""The stages of the pseudo-spectral scheme on a GPU."""
