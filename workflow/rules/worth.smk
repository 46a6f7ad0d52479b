rule worth:
    """Set each closure's cost against that of a finer grid."""
    input:
        pipeline.up_to("worth"),


rule run_worth:
    """Time the closures of one grid, filter and test flow, and the runs without one."""
    input:
        dns=pipeline.inputs("worth", "dns"),
        data=pipeline.inputs("worth", "data"),
        test=pipeline.inputs("worth", "test"),
        models=pipeline.inputs("worth", "models"),
    output:
        pipeline.marker("worth"),
    log:
        pipeline.log("worth"),
    params:
        job=pipeline.frozen("worth"),
    threads: pipeline.threads("worth")
    resources:
        **pipeline.resources("worth"),
    script:
        "../scripts/run_worth.py"
