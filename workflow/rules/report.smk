rule report:
    """The report, with everything that it shows."""
    input:
        study.target("report"),


rule draw_visit:
    """The pictures on one session's page."""
    input:
        study.inputs("page"),
    output:
        get_output_path("report/images/{stem}/images.json"),
    log:
        get_output_path("logs/pages/{stem}.log"),
    benchmark:
        get_output_path("logs/pages/{stem}.benchmark.tsv")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **study.resources("page"),
    params:
        launcher=study.launcher,
        parameters=study.parameters("page"),
    message:
        "Pictures of {wildcards.stem}"
    shell:
        RUN_JOB


rule draw_matrices:
    """The pictures on the pages of a cohort of imported matrices."""
    input:
        study.inputs("pages"),
    output:
        touch(get_output_path(".cdhgc/pages.done")),
    log:
        get_output_path("logs/pages.log"),
    benchmark:
        get_output_path("logs/pages.benchmark.tsv")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **study.resources("pages"),
    params:
        launcher=study.launcher,
        parameters=study.parameters("pages"),
    message:
        "Pictures of the matrices"
    shell:
        RUN_JOB


rule write_report:
    """The study's report, its figures and tables, and a page for each session."""
    input:
        study.inputs("report"),
    output:
        report(get_output_path("report.html"), caption="../report/report.rst", category="Report"),
    log:
        get_output_path("logs/report.log"),
    benchmark:
        get_output_path("logs/report.benchmark.tsv")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **study.resources("report"),
    params:
        launcher=study.launcher,
        parameters=study.parameters("report"),
    message:
        "Writing the report"
    shell:
        RUN_JOB
