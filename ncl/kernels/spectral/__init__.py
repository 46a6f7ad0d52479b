"""The stages of the pseudo-spectral scheme on a GPU."""

# Beside the four stages: hand the state to the transforms, and put its tendency in `total`.
LOAD, TENDENCY = -1, 4
