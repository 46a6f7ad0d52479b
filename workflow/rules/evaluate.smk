rule evaluate:
    """Evaluate every closure, and no closure."""
    input:
        pipeline.up_to("evaluate"),


rule run_evaluate:
    """Run one closure on the test trajectories of one flow."""
    input:
        test=pipeline.inputs("evaluate", "test"),
        model=pipeline.inputs("evaluate", "model"),
    output:
        pipeline.marker("evaluate"),
    log:
        pipeline.log("evaluate"),
    params:
        job=pipeline.frozen("evaluate"),
    threads: pipeline.threads("evaluate")
    resources:
        **pipeline.resources("evaluate"),
    script:
        "../scripts/run_evaluate.py"


rule show_evaluate:
    input:
        pipeline.made_by("evaluate", "results/{experiment}/metrics/{evaluation}.json"),
    output:
        "results/{experiment}/metrics/{evaluation}.json",
    wildcard_constraints:
        experiment=pipeline.name,
    params:
        stored=pipeline.stored,
    localrule: True
    shell:
        "ln -sfn {params.stored:q} {output:q}"
