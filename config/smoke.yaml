# Every stage, at a size that is too small to learn much. It needs two cores for a minute.
name: smoke
flow: {reynolds: 500, initial: {peak_wavenumber: 6}}
dns:
  resolution: 64
  store_resolution: 32
  burn_in: 0.05
  duration: 0.3
  save_interval: 0.01
  trajectories: {train: 1, valid: 1, test: 1}
les: {resolutions: [16], substeps: 2}
models:
  - {name: smagorinsky, closure: smagorinsky}
  - {name: cnn, closure: cnn, options: {channels: [8, 8]}}
prior: {iterations: 150, batch_size: 8}
posterior: {iterations: 12, windows: 3, unroll: 3, learning_rate: 1.0e-3}
evaluation: {horizon: 0.1, windows: 3}
