# Comte-Bellot and Corrsin's grid turbulence, beside their measured spectra. It needs a GPU.
# They are from J. Fluid Mech. 48, 273 (1971), in centimetres and seconds. It starts from their
# spectrum at tU/M = 42, and is plotted against those at 98 and 171, where M = 5.08 cm and U = 1000
# cm/s.
name: decaying_isotropic
flow:
  dimension: 3
  lengths: 45.72              # 9 M
  reynolds: 6.6667            # a viscosity of 0.15
  forcing: {kind: none}
  initial:
    kind: spectrum
    options:
      wavenumbers: [0.2, 0.25, 0.3, 0.4, 0.5, 0.7, 1, 1.5, 2, 2.5, 3, 4, 6, 8, 10, 12.5, 15, 17.5, 20]
      energies: [129, 230, 322, 435, 457, 380, 270, 168, 120, 89, 70.3, 47, 24.7, 12.6, 7.42, 3.96, 2.33, 1.34, 0.8]
dns:
  scheme: spectral
  resolution: 256
  store_resolution: 64
  burn_in: 0
  duration: 0.65532
  save_interval: 0.00508      # M / U
  trajectories: {train: 0, valid: 0, test: 2}
les: {resolutions: [32], substeps: 2}
models:
  # Lilly's C_s = 0.17. The constant goes with the cell's diagonal, so it is 0.17 / sqrt(3).
  - {name: smagorinsky, closure: smagorinsky, options: {constant: 0.09815}}
  - {name: dynamic_smagorinsky, closure: dynamic_smagorinsky}
evaluation:
  horizon: 0.1016
  windows: 4
  spectra:
    - time: 0.28448
      wavenumbers: [0.2, 0.25, 0.3, 0.4, 0.5, 0.7, 1, 1.5, 2, 2.5, 3, 4, 6, 8, 10, 12.5, 15, 17.5, 20]
      energies: [106, 196, 195, 202, 168, 127, 79.2, 47.8, 34.6, 28.6, 23.1, 14.3, 5.95, 2.23, 0.9, 0.363, 0.162, 0.066, 0.033]
    - time: 0.65532
      wavenumbers: [0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.7, 1, 1.5, 2, 2.5, 3, 4, 6, 8, 10, 12.5, 15]
      energies: [49.7, 92, 120, 125, 98, 81.5, 60.2, 39.4, 24.1, 16.5, 12.5, 9.12, 5.62, 1.69, 0.52, 0.161, 0.052, 0.0141]
