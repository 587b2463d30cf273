# Written by `make docs`.
$schema: https://json-schema.org/draft/2020-12/schema
$defs:
  AnatSettings:
    additionalProperties: false
    properties:
      min_match:
        default: 0.3
        description: Least correlation, deep in the brain, with the image that the scan is registered
          to.
        maximum: 1
        minimum: 0
        type: number
    type: object
  BoldSettings:
    additionalProperties: false
    properties:
      task:
        default: rest
        description: The BIDS task whose runs are used.
        type:
        - string
        - number
      drop_volumes:
        default: 10
        description: Volumes dropped from the start of each run.
        minimum: 0
        type: integer
      confounds:
        default: friston24
        description: Nuisance regressors; each strategy also removes a linear trend.
        enum:
        - friston24
        - friston24-gsr
        - acompcor
        - 36p
        type: string
      high_pass:
        default: 0.01
        description: Lower edge of the band that is kept, in Hz.
        minimum: 0
        type: number
      low_pass:
        default: 0.1
        description: Upper edge of the band that is kept, in Hz.
        exclusiveMinimum: 0
        type: number
      censor_fd:
        anyOf:
        - exclusiveMinimum: 0
          type: number
        - type: 'null'
        default: null
        description: Leave out volumes that moved more than this many mm.
      distortion:
        default: measured
        description: Susceptibility correction. `measured` uses a field map or a reverse phase-encoded
          scan where there is one; `registration` also falls back on a warp to the anatomy along the phase-encoding
          axis.
        enum:
        - measured
        - registration
        - none
        type: string
      min_seconds:
        default: 180.0
        description: Least usable scan time.
        minimum: 0
        type: number
      min_dof:
        default: 15
        description: Least degrees of freedom left after cleaning.
        minimum: 3
        type: integer
      max_mean_fd:
        default: 0.5
        description: Greatest mean framewise displacement, in mm.
        exclusiveMinimum: 0
        type: number
      max_outlier_fraction:
        default: 0.04
        description: Greatest share of a run's slices that may be interpolated as artefacts.
        maximum: 1
        minimum: 0
        type: number
      max_discontinuity:
        default: 3.0
        description: Greatest difference of adjacent slices, relative to that of their neighbours.
        exclusiveMinimum: 1
        type: number
      min_tsnr:
        default: 10.0
        description: Least median temporal SNR in the brain.
        minimum: 0
        type: number
      min_match:
        default: 0.15
        description: Least correlation, deep in the brain, with the image that the scan is registered
          to.
        maximum: 1
        minimum: 0
        type: number
      min_handedness:
        default: -0.05
        description: Least match of the cortical folding with the T1w, minus that of the scan's mirror
          image.
        maximum: 0
        minimum: -2
        type: number
      min_overlap:
        default: 0.8
        description: Least Dice overlap with the anatomical brain.
        maximum: 1
        minimum: 0
        type: number
      min_coverage:
        default: 0.5
        description: A region with less of its volume in the scan is `n/a`.
        maximum: 1
        minimum: 0
        type: number
      min_regions:
        default: 0.75
        description: Least share of regions covered.
        maximum: 1
        minimum: 0
        type: number
    type: object
  Columns:
    additionalProperties: false
    properties:
      site:
        default: site
        description: The column that names the site. By default, any of its usual names.
        type:
        - string
        - number
      scanner:
        default: scanner
        description: The column that names the scanner. By default, any of its usual names.
        type:
        - string
        - number
      age:
        default: age
        description: The column that gives the age in years. By default, any of its usual names.
        type:
        - string
        - number
      sex:
        default: sex
        description: The column that gives the sex. By default, any of its usual names.
        type:
        - string
        - number
      group:
        anyOf:
        - type:
          - string
          - number
        - type: 'null'
        default: null
        description: Subjects with one value share a fold, like those of a usual family or twin column.
    type: object
  DemoSettings:
    additionalProperties: false
    properties:
      people:
        default: 20
        description: Subjects to simulate; every second one is a patient.
        maximum: 999
        minimum: 1
        type: integer
      seed:
        default: 0
        description: Another seed gives other subjects from the same population.
        minimum: 0
        type: integer
    type: object
  DwiSettings:
    additionalProperties: false
    properties:
      denoise:
        default: true
        description: Remove noise by MP-PCA.
        type: boolean
      distortion:
        default: measured
        description: Susceptibility correction. `measured` uses a field map or a reverse phase-encoded
          scan where there is one; `registration` also falls back on a warp to the anatomy along the phase-encoding
          axis.
        enum:
        - measured
        - registration
        - none
        type: string
      tracking:
        default: tensor
        description: Fibre model and tracker. CSD needs 28 directions on a shell of b >= 950.
        enum:
        - tensor
        - csd-deterministic
        - csd-probabilistic
        type: string
      min_fa:
        default: 0.2
        description: Tracking stops below this FA.
        exclusiveMaximum: 1
        exclusiveMinimum: 0
        type: number
      max_angle:
        default: 45.0
        description: Tracking stops at a sharper turn, in degrees.
        exclusiveMinimum: 0
        maximum: 90
        type: number
      seeds_per_mm3:
        default: 0.25
        description: Seed density in white matter.
        exclusiveMinimum: 0
        type: number
      save_streamlines:
        default: false
        description: Also write the streamlines as a .tck file.
        type: boolean
      max_mean_fd:
        default: 3.0
        description: Greatest mean displacement between volumes, in mm.
        exclusiveMinimum: 0
        type: number
      min_neighbour_correlation:
        default: 0.4
        description: Least mean correlation between volumes of neighbouring directions.
        maximum: 1
        minimum: 0
        type: number
      min_match:
        default: 0.15
        description: Least correlation, deep in the brain, with the image that the scan is registered
          to.
        maximum: 1
        minimum: 0
        type: number
      min_handedness:
        default: -0.05
        description: Least match of the cortical folding with the T1w, minus that of the scan's mirror
          image.
        maximum: 0
        minimum: -2
        type: number
      min_overlap:
        default: 0.8
        description: Least Dice overlap with the anatomical brain.
        maximum: 1
        minimum: 0
        type: number
      min_coverage:
        default: 0.5
        description: A region with less of its volume in the scan is `n/a`.
        maximum: 1
        minimum: 0
        type: number
      min_regions:
        default: 0.75
        description: Least share of regions covered.
        maximum: 1
        minimum: 0
        type: number
    type: object
  EvaluationSettings:
    additionalProperties: false
    properties:
      folds:
        default: 5
        description: Cross-validation folds; fewer if a class has fewer subjects.
        minimum: 2
        type: integer
      seed:
        default: 0
        description: Decides the folds, and each model's random numbers.
        minimum: 0
        type: integer
      split:
        default: stratified
        description: '`stratified` balances the classes over folds; `site` leaves one site out.'
        enum:
        - stratified
        - site
        type: string
      harmonise:
        default: false
        description: Remove site effects by ComBat, fitted on training subjects.
        type: boolean
      regress:
        default: []
        description: Covariates to regress out of every edge, such as `[age, sex]`.
        anyOf:
        - type: array
          items:
            type:
            - string
            - number
        - type:
          - string
          - number
      external_sites:
        default: []
        description: Sites kept out of all training, and scored by the final model as an external cohort.
        anyOf:
        - type: array
          items:
            type:
            - string
            - number
        - type:
          - string
          - number
      repeats:
        default: 1
        description: Times that cross-validation is repeated with other folds.
        minimum: 1
        type: integer
      permutations:
        default: 0
        description: Times that each model is cross-validated on shuffled labels, for a p-value.
        minimum: 0
        type: integer
    type: object
  Filters:
    additionalProperties: false
    properties:
      t1w:
        additionalProperties:
          anyOf:
          - type:
            - string
            - number
          - anyOf:
            - type: array
              items:
                anyOf:
                - type:
                  - string
                  - number
                - type: 'null'
            - anyOf:
              - type:
                - string
                - number
              - type: 'null'
          - type: 'null'
        description: 'Entities that a T1w must have, such as `{acq: mprage}`.'
        type: object
      bold:
        additionalProperties:
          anyOf:
          - type:
            - string
            - number
          - anyOf:
            - type: array
              items:
                anyOf:
                - type:
                  - string
                  - number
                - type: 'null'
            - anyOf:
              - type:
                - string
                - number
              - type: 'null'
          - type: 'null'
        description: 'Entities that a BOLD run must have, such as `{run: [1, 2]}`.'
        type: object
      dwi:
        additionalProperties:
          anyOf:
          - type:
            - string
            - number
          - anyOf:
            - type: array
              items:
                anyOf:
                - type:
                  - string
                  - number
                - type: 'null'
            - anyOf:
              - type:
                - string
                - number
              - type: 'null'
          - type: 'null'
        description: 'Entities that a DWI run must have; `{acq: null}` means none.'
        type: object
    type: object
  ModelSettings:
    additionalProperties: false
    properties:
      epochs:
        default: 100
        description: Passes over the training subjects; `cdhgc-plus` splits them.
        minimum: 1
        type: integer
      k1:
        default: 5
        description: Regions in a hyperedge of the per-modality hypergraphs.
        minimum: 1
        type: integer
      k2:
        default: 3
        description: Regions in a topology-constrained KNN hyperedge.
        minimum: 1
        type: integer
      k3:
        anyOf:
        - minimum: 1
          type: integer
        - type: 'null'
        default: null
        description: Hubs. By default the paper's value for the task, or 8.
      m:
        anyOf:
        - minimum: 1
          type: integer
        - type: 'null'
        default: null
        description: Hop limit around a hub. By default the paper's value for the task, or 3.
      k4:
        anyOf:
        - minimum: 1
          type: integer
        - type: 'null'
        default: null
        description: Regions in a hub's hyperedge. By default the paper's value for the task, or 5.
      layers:
        default: 2
        description: Dynamic hypergraph layers, the paper's L.
        minimum: 1
        type: integer
      width:
        default: 64
        description: Features per region.
        minimum: 4
        type: integer
      dropout:
        default: 0.5
        description: Dropout after each dynamic layer.
        exclusiveMaximum: 1
        minimum: 0
        type: number
      normalisation:
        default: mean
        description: 'Per-modality convolution: `mean` as in HGNN+, or `symmetric` as in HGNN.'
        enum:
        - mean
        - symmetric
        type: string
      first_input:
        default: convolved
        description: 'What the first dynamic layer reads: convolved FC, or its raw rows.'
        enum:
        - convolved
        - raw
        type: string
      query:
        default: joint
        description: Which features ask in the cross-modal attention; the others are the keys.
        enum:
        - joint
        - structural
        type: string
      adjacent:
        default: incident
        description: A region hears every hyperedge that holds it, or only those centred on it.
        enum:
        - incident
        - centred
        type: string
      layer_norm:
        default: true
        description: Normalise features before the queries and keys.
        type: boolean
      search:
        default: false
        description: Choose k2, k3, m, k4 and layers for `cdhgc` on inner folds of the training subjects.
        type: boolean
      search_budget:
        default: 12
        description: Grid points that the search tries.
        minimum: 2
        type: integer
    type: object
  Override:
    additionalProperties: false
    description: Sidecar fields to `set` on the scans `where` entities, `suffix` and `site` match.
    properties:
      set:
        additionalProperties: true
        type: object
      where:
        additionalProperties:
          anyOf:
          - type:
            - string
            - number
          - anyOf:
            - type: array
              items:
                anyOf:
                - type:
                  - string
                  - number
                - type: 'null'
            - anyOf:
              - type:
                - string
                - number
              - type: 'null'
          - type: 'null'
        type: object
    required:
    - set
    type: object
  Task:
    additionalProperties: false
    description: Two groups to tell apart, each one or more values of `column`.
    properties:
      positive:
        anyOf:
        - type: array
          items:
            type:
            - string
            - number
        - type:
          - string
          - number
      negative:
        anyOf:
        - type: array
          items:
            type:
            - string
            - number
        - type:
          - string
          - number
      column:
        default: diagnosis
        type:
        - string
        - number
    required:
    - positive
    - negative
    type: object
  TopologySettings:
    additionalProperties: false
    properties:
      min_count:
        default: 0.0
        description: Least fibre count of an edge. The default keeps any fibre.
        minimum: 0
        type: number
      density:
        anyOf:
        - exclusiveMinimum: 0
          maximum: 1
          type: number
        - type: 'null'
        default: null
        description: Keep this share of region pairs, strongest first.
    type: object
additionalProperties: false
description: Where a key takes a list, one value alone will do.
properties:
  bids:
    default:
    - demo
    description: BIDS roots, one a site, or fMRIPrep and QSIPrep directories. `demo` simulates a cohort.
    anyOf:
    - type: array
      items:
        type:
        - string
        - number
    - type:
      - string
      - number
  matrices:
    anyOf:
    - anyOf:
      - type: array
        items:
          type:
          - string
          - number
      - type:
        - string
        - number
    - type: 'null'
    default: null
    description: 'Instead of scans: tables of participants whose `fc` and `sc` columns name files.'
  output:
    default: results
    description: The directory that takes all results.
    type:
    - string
    - number
  participants:
    anyOf:
    - anyOf:
      - type: array
        items:
          type:
          - string
          - number
      - type:
        - string
        - number
    - type: 'null'
    default: null
    description: Process only these subjects.
  atlas:
    default: auto
    description: '`aal90`, `aal116`, or a directory laid out like those in atlases/. `auto` is `aal90`
      for scans, and gives no anatomical names to matrices that have none.'
    type:
    - string
    - number
  labels:
    anyOf:
    - type:
      - string
      - number
    - type: 'null'
    default: null
    description: A table of labels, if they are not in participants.tsv or sessions.tsv.
  sessions:
    default: first
    description: Each subject's earliest labelled session that passes QC, or all, with subjects weighted
      equally.
    enum:
    - first
    - all
    type: string
  max_gap_days:
    anyOf:
    - minimum: 0
      type: integer
    - type: 'null'
    default: 180
    description: A session may take a scan that it lacks from one this near; `null` for any.
  metadata:
    default: []
    description: 'Sidecar fields to supply or replace: `[{where: {site: A}, set: {RepetitionTime: 2}}]`.'
    anyOf:
    - type: array
      items:
        $ref: '#/$defs/Override'
    - $ref: '#/$defs/Override'
  overrule:
    additionalProperties:
      anyOf:
      - enum:
        - include
        - exclude
        type: string
      - additionalProperties:
          enum:
          - include
          - exclude
          type: string
        propertyNames:
          enum:
          - fc
          - sc
        type: object
    description: 'Overrule QC for a subject or session: `{sub-01: include, sub-02_ses-1: {sc: exclude}}`.'
    type: object
  tasks:
    anyOf:
    - additionalProperties:
        $ref: '#/$defs/Task'
      type: object
    - type: 'null'
    default: null
    description: '`{NAME: {column: diagnosis, positive: AD, negative: [NC, CN]}}`. By default, derived
      from `diagnosis`; `{}` for none.'
  models:
    default:
    - cdhgc
    - cdhgc-plus
    - linear
    description: The models to compare, or `all`.
    anyOf:
    - type: array
      items:
        type:
        - string
        - number
    - type:
      - string
      - number
  modalities:
    anyOf:
    - anyOf:
      - type: array
        items:
          enum:
          - fc
          - sc
          type: string
      - enum:
        - fc
        - sc
        type: string
    - type: 'null'
    default: null
    description: What everyone in a task must have. By default both, if most subjects have both.
  device:
    default: auto
    description: 'Where networks train: `auto`, `cpu`, `cuda` or `cuda:N`.'
    type:
    - string
    - number
  columns:
    $ref: '#/$defs/Columns'
  filters:
    $ref: '#/$defs/Filters'
  anat:
    $ref: '#/$defs/AnatSettings'
  bold:
    $ref: '#/$defs/BoldSettings'
  dwi:
    $ref: '#/$defs/DwiSettings'
  topology:
    $ref: '#/$defs/TopologySettings'
  training:
    $ref: '#/$defs/ModelSettings'
  evaluation:
    $ref: '#/$defs/EvaluationSettings'
  demo:
    $ref: '#/$defs/DemoSettings'
type: object
