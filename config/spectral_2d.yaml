# Whether spectral data train as good a closure as staggered data do. It needs a GPU.
# It trains on spectral data, and tests on those and on a 2048x2048 staggered DNS.
name: spectral_2d
training_seeds: [0, 1]
flow: {reynolds: 6000, initial: {peak_wavenumber: 20}}
dns:
  scheme: spectral
  resolution: 342
  store_resolution: 64
  burn_in: 0.5
  duration: 5
  save_interval: 0.0025
  trajectories: {train: 3, valid: 1, test: 2}
les: {resolutions: [64], substeps: 5}
models: [{name: cnn, closure: cnn}]
prior: {iterations: 5000, batch_size: 64, learning_rate: 1.0e-3, final_learning_rate: 1.0e-6, weight_decay: 5.0e-5}
posterior: {iterations: 300, windows: 5, unroll: 10, learning_rate: 1.0e-4, final_learning_rate: 1.0e-6, weight_decay: 5.0e-8}
evaluation:
  horizon: 0.27
  windows: 16
  worth: false
  test_flows: [{name: staggered, dns: {scheme: staggered, resolution: 2048}}]
