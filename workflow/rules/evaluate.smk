rule evaluate:
    """Each task's metrics, comparisons and confound audit."""
    input:
        study.target("evaluate"),


rule explain:
    """The regions and hyperedges that tell each task's groups apart."""
    input:
        study.target("explain"),


rule permute_labels:
    """Cross-validate one model on shuffled labels."""
    input:
        study.inputs("permute"),
    output:
        get_output_path("tasks/{task}/permutations/{model}.tsv"),
    log:
        get_output_path("logs/tasks/{task}/{model}_permutations.log"),
    benchmark:
        get_output_path("logs/tasks/{task}/{model}_permutations.benchmark.tsv")
    conda:
        ENVIRONMENT
    threads: study.threads("permute")
    resources:
        **study.resources("permute"),
    params:
        launcher=study.launcher,
        parameters=study.parameters("permute"),
    message:
        "Permutation test of {wildcards.model} on {wildcards.task}"
    shell:
        RUN_TRAINING


rule evaluate_task:
    """Metrics with intervals, and the tables beside them."""
    input:
        study.inputs("evaluate"),
    output:
        report(
            get_output_path("tasks/{task}/metrics.tsv"),
            caption="../report/metrics.rst",
            category="Results",
            labels={"task": "{task}"},
        ),
    log:
        get_output_path("logs/tasks/{task}/evaluate.log"),
    benchmark:
        get_output_path("logs/tasks/{task}/evaluate.benchmark.tsv")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **study.resources("evaluate"),
    params:
        launcher=study.launcher,
        parameters=study.parameters("evaluate"),
    message:
        "Evaluating {wildcards.task}"
    shell:
        RUN_JOB


rule explain_task:
    """Test each region's and hyperedge's evidence on held-out subjects."""
    input:
        study.inputs("explain"),
    output:
        report(
            get_output_path("tasks/{task}/regions.tsv"),
            caption="../report/regions.rst",
            category="Explanation",
            labels={"task": "{task}"},
        ),
    log:
        get_output_path("logs/tasks/{task}/explain.log"),
    benchmark:
        get_output_path("logs/tasks/{task}/explain.benchmark.tsv")
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        **study.resources("explain"),
    params:
        launcher=study.launcher,
        parameters=study.parameters("explain"),
    message:
        "Explaining {wildcards.task}"
    shell:
        RUN_JOB
