rule plots:
    """Write the report."""
    input:
        pipeline.up_to("plots"),


rule run_plots:
    """Gather all results into tables, figures and the report."""
    input:
        evaluations=pipeline.inputs("plots", "evaluations"),
        worth=pipeline.inputs("plots", "worth"),
        trainings=pipeline.inputs("plots", "trainings"),
        data=pipeline.inputs("plots", "data"),
        test_flows=pipeline.inputs("plots", "test_flows"),
    output:
        pipeline.marker("plots"),
    log:
        pipeline.log("plots"),
    params:
        job=pipeline.frozen("plots"),
    threads: pipeline.threads("plots")
    resources:
        **pipeline.resources("plots"),
    script:
        "../scripts/run_plots.py"


rule show_plots:
    input:
        pipeline.made_by("plots", "results/{experiment}/report.html"),
    output:
        report="results/{experiment}/report.html",
        summary="results/{experiment}/summary.csv",
        cost="results/{experiment}/cost.csv",
        worth="results/{experiment}/worth.csv",
        filters="results/{experiment}/filters.csv",
    wildcard_constraints:
        experiment=pipeline.name,
    params:
        stored=pipeline.stored,
    localrule: True
    shell:
        "cp {params.stored:q} results/{wildcards.experiment:q}"
