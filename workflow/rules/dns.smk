rule dns:
    """Simulate every trajectory."""
    input:
        pipeline.up_to("dns"),


rule run_dns:
    """Simulate one trajectory, and store its filtered velocity and tendency."""
    output:
        pipeline.marker("dns"),
    log:
        pipeline.log("dns"),
    params:
        job=pipeline.frozen("dns"),
    priority: pipeline.priority("dns")
    threads: pipeline.threads("dns")
    resources:
        **pipeline.resources("dns"),
    script:
        "../scripts/run_dns.py"


rule show_dns:
    input:
        pipeline.made_by("dns", "results/{experiment}/dns/{trajectory}.zarr"),
    output:
        directory("results/{experiment}/dns/{trajectory}.zarr"),
    wildcard_constraints:
        experiment=pipeline.name,
    params:
        stored=pipeline.stored,
    localrule: True
    shell:
        "ln -sfn {params.stored:q} {output:q}"
