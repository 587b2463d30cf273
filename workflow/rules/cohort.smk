rule connectomes:
    """Every session's FC, SC and topology. Needs no labels."""
    input:
        study.target("connectomes"),


rule tabulate_cohort:
    """Each session's status and QC measures, and the settings used."""
    input:
        study.inputs("cohort"),
    output:
        report(get_output_path("cohort.tsv"), caption="../report/cohort.rst", category="Cohort"),
        get_output_path("config.json"),
    log:
        get_output_path("logs/cohort.log"),
    benchmark:
        get_output_path("logs/cohort.benchmark.tsv")
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **study.resources("cohort"),
    params:
        launcher=study.launcher,
        parameters=study.parameters("cohort"),
    message:
        "Tabulating the cohort"
    shell:
        RUN_JOB


rule assemble_task:
    """The subjects whom all of a task's models see, with their labels and matrices."""
    input:
        study.inputs("assemble"),
    output:
        get_output_path("tasks/{task}/task.json"),
    log:
        get_output_path("logs/tasks/{task}/assemble.log"),
    benchmark:
        get_output_path("logs/tasks/{task}/assemble.benchmark.tsv")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **study.resources("assemble"),
    params:
        launcher=study.launcher,
        parameters=study.parameters("assemble"),
    message:
        "Gathering the subjects of {wildcards.task}"
    shell:
        RUN_JOB
