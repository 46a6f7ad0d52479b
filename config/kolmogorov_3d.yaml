# Forced 3D turbulence, small enough for a few minutes on a GPU.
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
models:
  - {name: smagorinsky, closure: smagorinsky}
  # The paper's 5x5x5 filters learn too slowly for this budget.
  - {name: cnn, closure: cnn, options: {radii: 1}}
  - name: stress
    closure: stress
    options: {channels: 16, blocks: 2}
    prior: {iterations: 800, learning_rate: 5.0e-3, projected: true}
prior: {iterations: 1500, batch_size: 2, learning_rate: 2.0e-3, warmup: 50}
posterior: {iterations: 50, windows: 2, unroll: 4, learning_rate: 5.0e-4, validation_windows: 2}
evaluation: {horizon: 0.27, windows: 4}
