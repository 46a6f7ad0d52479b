# One a-priori CNN in both formulations. It reuses the DNS and the training of paper_2d_quick.
name: inconsistent_2d
flow: {reynolds: 6000, initial: {peak_wavenumber: 20}}
dns:
  resolution: 2048
  store_resolution: 128
  burn_in: 0.5
  duration: 5
  save_interval: 0.0025
  trajectories: {train: 6, valid: 1, test: 4}
les: {resolutions: [64], formulations: [consistent, inconsistent], substeps: 5}
models: [{name: cnn, closure: cnn}]
prior: {iterations: 10000, batch_size: 64, learning_rate: 1.0e-3, final_learning_rate: 1.0e-6, weight_decay: 5.0e-5}
posterior: {iterations: 0}
evaluation: {horizon: 0.27, windows: 8}
