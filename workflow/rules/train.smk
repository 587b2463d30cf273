rule train:
    """Cross-validate each model, and fit it to everyone for `cdhgc predict`."""
    input:
        study.target("train"),


rule cross_validate:
    """One model's held-out scores over the folds of one repeat, or with `device: cuda` of all."""
    input:
        study.inputs("train"),
    output:
        directory(get_output_path("tasks/{task}/folds/{model}/repeat-{repeat}")),
    log:
        get_output_path("logs/tasks/{task}/{model}_repeat-{repeat}.log"),
    benchmark:
        get_output_path("logs/tasks/{task}/{model}_repeat-{repeat}.benchmark.tsv")
    conda:
        ENVIRONMENT
    threads: study.threads("train")
    resources:
        **study.resources("train"),
    params:
        launcher=study.launcher,
        parameters=study.parameters("train"),
    message:
        "Cross-validating {wildcards.model} on {wildcards.task}, repeat {wildcards.repeat}"
    shell:
        RUN_TRAINING


rule fit_final_model:
    """The portable model directory, calibrated on the held-out scores."""
    input:
        study.inputs("final"),
    output:
        directory(get_output_path("tasks/{task}/models/{model}")),
    log:
        get_output_path("logs/tasks/{task}/{model}_final.log"),
    benchmark:
        get_output_path("logs/tasks/{task}/{model}_final.benchmark.tsv")
    conda:
        ENVIRONMENT
    threads: study.threads("final")
    resources:
        **study.resources("final"),
    params:
        launcher=study.launcher,
        parameters=study.parameters("final"),
    message:
        "Fitting the final {wildcards.model} model of {wildcards.task}"
    shell:
        RUN_TRAINING
