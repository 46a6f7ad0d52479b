# Forced 3D turbulence, small enough for a minute or two on a GPU.
name: kolmogorov_3d
flow: {dimension: 3, reynolds: 2000, initial: {peak_wavenumber: 8, energy: 0.5}}
dns:
  resolution: 256
  store_resolution: 32
  burn_in: 0.5
  duration: 1.5
  save_interval: 0.01
  trajectories: {train: 2, valid: 1, test: 1}
les: {resolutions: [32], substeps: 2}
prior: {iterations: 1500, batch_size: 2, learning_rate: 2.0e-3, warmup: 50, augment: true}
posterior: {iterations: 60, windows: 2, unroll: 4, learning_rate: 1.0e-4, validation_windows: 4}
evaluation: {horizon: 0.27, windows: 4}
