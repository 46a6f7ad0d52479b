# Periodic hills at Re 2800, resolved, beside the simulation of Breuer and others. It needs a GPU.
# Lengths are in heights of the hill, and velocities in the bulk velocity over its crest.
name: hills_2800
flow:
  dimension: 3
  lengths: [9, 3.036, 4.5]
  reynolds: 2800
  walls: true
  solid: periodic_hill
  # The mean over the whole box, of which the gap over the crest is 2.036 / 3.036.
  forcing: {kind: constant_flux, options: {bulk_velocity: 0.67062}}
  initial: {kind: channel}
dns: {scheme: none, burn_in: 150, duration: 600, save_interval: 0.5}
les: {resolutions: [[288, 144, 96]], substeps: 40}
models: []
evaluation:
  worth: false
  statistics: {burn_in: 0}
  profiles:
    - {name: breuer, path: config/hills/stations_2800.csv, columns: {x: 1, y: 2, U: 3, V: 4, uu: 5, vv: 6, uv: 7}}
    - {name: breuer, path: config/hills/wall_2800.csv, columns: {x: 1, wall_stress: 2}}
