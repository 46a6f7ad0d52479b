# The volume average beside the face average, with a quarter of the paper's a-posteriori training.
name: volume_2d
flow: {reynolds: 6000, initial: {peak_wavenumber: 20}}
dns:
  resolution: 1024
  store_resolution: 128
  burn_in: 0.5
  duration: 5
  save_interval: 0.0025
  trajectories: {train: 6, valid: 1, test: 4}
  extra_filters: [{filter: volume, resolutions: [128]}]
les: {resolutions: [128], filters: [face, volume], substeps: 5}
models: [{name: cnn, closure: cnn}]
prior: {iterations: 10000, batch_size: 64, learning_rate: 1.0e-3, final_learning_rate: 1.0e-6, weight_decay: 5.0e-5}
posterior: {iterations: 250, windows: 5, unroll: 10, learning_rate: 1.0e-4, final_learning_rate: 1.0e-6, weight_decay: 5.0e-8}
evaluation: {horizon: 0.27, windows: 8}
