# Agdestein and Sanderse's 2D flow without forcing, on a coarser DNS. It needs a GPU.
name: decaying_2d
flow: {reynolds: 6000, forcing: {amplitude: 0}, initial: {peak_wavenumber: 20}}
dns:
  resolution: 1024
  store_resolution: 64
  burn_in: 0.5
  duration: 2
  save_interval: 0.005
  trajectories: {train: 3, valid: 1, test: 2}
les: {resolutions: [64], substeps: 3}
models: [{name: smagorinsky, closure: smagorinsky}, {name: cnn, closure: cnn}]
prior: {iterations: 3000, batch_size: 32, learning_rate: 2.0e-3}
posterior: {iterations: 150, windows: 5, unroll: 5, learning_rate: 1.0e-4}
evaluation: {horizon: 0.27, windows: 8}
