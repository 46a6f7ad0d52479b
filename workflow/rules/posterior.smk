rule posterior:
    """Train every closure through the solver."""
    input:
        pipeline.up_to("posterior"),


rule run_posterior:
    """Fine-tune one closure through the solver, or fit a classical closure's constant."""
    input:
        train=pipeline.inputs("posterior", "train"),
        valid=pipeline.inputs("posterior", "valid"),
        model=pipeline.inputs("posterior", "model"),
    output:
        pipeline.marker("posterior"),
    log:
        pipeline.log("posterior"),
    params:
        job=pipeline.frozen("posterior"),
    priority: pipeline.priority("posterior")
    threads: pipeline.threads("posterior")
    resources:
        **pipeline.resources("posterior"),
    script:
        "../scripts/run_posterior.py"


rule show_posterior:
    input:
        pipeline.made_by("posterior", "results/{experiment}/models/{model}_posterior_{variant}"),
    output:
        directory("results/{experiment}/models/{model}_posterior_{variant}"),
    wildcard_constraints:
        experiment=pipeline.name,
    params:
        stored=pipeline.stored,
    localrule: True
    shell:
        "ln -sfn {params.stored:q} {output:q}"
