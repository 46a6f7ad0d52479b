# The published training on a DNS half as fine, for the face average and three grids.
# One test trajectory is too noisy to compare, so there are four.
name: paper_2d_quick
flow: {reynolds: 6000, initial: {peak_wavenumber: 20}}
dns:
  resolution: 2048
  store_resolution: 128
  burn_in: 0.5
  duration: 5
  save_interval: 0.0025
  trajectories: {train: 6, valid: 1, test: 4}
les: {resolutions: [32, 64, 128], substeps: 5}
models: [{name: smagorinsky, closure: smagorinsky}, {name: cnn, closure: cnn}]
prior: {iterations: 10000, batch_size: 64, learning_rate: 1.0e-3, final_learning_rate: 1.0e-6, weight_decay: 5.0e-5}
posterior: {iterations: 1000, windows: 5, unroll: 10, learning_rate: 1.0e-4, final_learning_rate: 1.0e-6, weight_decay: 5.0e-8}
evaluation: {horizon: 0.27, windows: 8}
