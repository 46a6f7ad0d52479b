# snakemake --configfile config/smoke.yaml examples/my_parts.yaml
name: my_parts
flow:
  forcing: {kind: examples/my_parts.py:Stir, options: {rate: 2}}
  initial: {kind: examples/my_parts.py:start, options: {noise: 1}}
dns: {store_resolution: 64}
les: {filters: [{name: box, kind: examples/my_parts.py:box}]}
prior: {loss: examples/my_parts.py:loss}
posterior: {loss: examples/my_parts.py:loss}
evaluation: {metrics: [{name: peak, kind: examples/my_parts.py:peak}]}
