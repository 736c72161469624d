defaults:
  - data: default
  - model: mlp        # only its `classifier` is used
  - _self_
  - common

cells: null           # a table of cells, where data.path is a table of wells
gene_sets: null       # a GMT file, or a table of sets and their members
aliases: null         # a table whose rows are names of one gene
clusters: null        # an edited hits.csv, in place of stage A's clusters
classes: null         # a table of perturbations or wells with their class, in place of stage B's
stop_after: D         # A, B, C or D
seed: 0

# Stage A
reference: auto       # or controls, bulk
reduction: factors    # or pca, ica
components: null      # null: as many as stand out from noise
missing: impute       # or drop, mcar (Little's test decides)
correct_position: true
fdr: 0.05
min_effect: 2.0       # in standard deviations of the reference wells
toxic_below: 0.3      # of the plate's usual cell count
n_clusters: null      # null: by silhouette

# Stage C
use_labels: true      # whether the column data.label takes the place of stage B's classes
inputs: features      # or pca, ica
sample: 50000         # cells to train and test on
search: 3             # settings tried, the model's own among them

hydra:
  help:
    template: |
      Find the hits of a screen, group them into phenotypes, and rank every well for each.

        moa-screen out=runs/try                                 a simulated screen
        moa-screen data.path=export/ data.platemap=map.csv data.perturbation=gene \
                   data.reagent=sirna data.control=neg gene_sets=go.gmt out=runs/first
        moa-screen job=screen.yaml classes=runs/first/classes.csv out=runs/second
        moa-screen -m job=screen.yaml model=forest,svm,mlp inputs=features,pca,ica stop_after=C

      data.path=   a table of wells or cells, a store or embeddings; also data.platemap,
                   data.perturbation, data.reagent, data.control, data.positive, data.label,
                   data.exclude, data.columns.NAME
      cells=       a table of cells, where data.path is a table of wells
      gene_sets=   a GMT file, or a table of sets and members; aliases= maps old symbols
      classes=     your own classes, by perturbation or by well; clusters= your own clusters
      reference=   auto, controls or bulk
      model=       mlp, forest, svm, linear, gbt
      out=         the run's folder
      job=         a YAML file that holds any of these keys

      Also fdr, min_effect, toxic_below, n_clusters, reduction, missing, stop_after, seed.
      --cfg job prints every key.
