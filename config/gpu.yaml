# Agdestein and Sanderse's 2D flow at 64x64, with less data and training. It needs a GPU for a few minutes.
name: gpu
device: cuda
flow: {reynolds: 6000, initial: {peak_wavenumber: 20}}
dns:
  resolution: 1024
  store_resolution: 128
  burn_in: 0.5
  duration: 5
  save_interval: 0.0025
  trajectories: {train: 3, valid: 1, test: 2}
les: {resolutions: [64], substeps: 5}
models: [{name: smagorinsky, closure: smagorinsky}, {name: cnn, closure: cnn}]
prior: {iterations: 5000, batch_size: 64, learning_rate: 1.0e-3, final_learning_rate: 1.0e-6, weight_decay: 5.0e-5}
posterior: {iterations: 300, windows: 5, unroll: 10, learning_rate: 1.0e-4, final_learning_rate: 1.0e-6, weight_decay: 5.0e-8}
evaluation: {horizon: 0.27, windows: 16}
