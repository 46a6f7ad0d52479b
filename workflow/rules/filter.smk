rule filter:
    """Derive the data on every coarse grid."""
    input:
        pipeline.up_to("filter"),


rule run_filter:
    """Filter one trajectory to one coarse grid, and work out its commutator."""
    input:
        dns=pipeline.inputs("filter", "dns"),
    output:
        pipeline.marker("filter"),
    log:
        pipeline.log("filter"),
    params:
        job=pipeline.frozen("filter"),
    priority: pipeline.priority("filter")
    threads: pipeline.threads("filter")
    resources:
        **pipeline.resources("filter"),
    script:
        "../scripts/run_filter.py"


rule show_filter:
    input:
        pipeline.made_by("filter", "results/{experiment}/data/{grid_and_filter}/{trajectory}.zarr"),
    output:
        directory("results/{experiment}/data/{grid_and_filter}/{trajectory}.zarr"),
    wildcard_constraints:
        experiment=pipeline.name,
    params:
        stored=pipeline.stored,
    localrule: True
    shell:
        "ln -sfn {params.stored:q} {output:q}"
