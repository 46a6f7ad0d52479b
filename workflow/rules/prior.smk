rule prior:
    """Train every learned closure on the commutator."""
    input:
        pipeline.up_to("prior"),


rule run_prior:
    """Train one closure on the commutator, or take in the weights that one starts from."""
    input:
        train=pipeline.inputs("prior", "train"),
        valid=pipeline.inputs("prior", "valid"),
        model=pipeline.inputs("prior", "model"),
    output:
        pipeline.marker("prior"),
    log:
        pipeline.log("prior"),
    params:
        job=pipeline.frozen("prior"),
    priority: pipeline.priority("prior")
    threads: pipeline.threads("prior")
    resources:
        **pipeline.resources("prior"),
    script:
        "../scripts/run_prior.py"


rule show_prior:
    input:
        pipeline.made_by("prior", "results/{experiment}/models/{model}_prior_{variant}"),
    output:
        directory("results/{experiment}/models/{model}_prior_{variant}"),
    wildcard_constraints:
        experiment=pipeline.name,
    params:
        stored=pipeline.stored,
    localrule: True
    shell:
        "ln -sfn {params.stored:q} {output:q}"
