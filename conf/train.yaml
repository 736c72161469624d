defaults:
  - data: default
  - augment: default
  - model: resnet18
  - trainer: default
  - logger: csv
  - _self_
  - experiment: loco_cellline
  - common

holdout: null
seed: 0
init_from: null       # transfer: a finished loco_cellline run to start from
shuffle_labels: false # deal the labels out again among the wells: the score should fall to chance

split:
  group_by: well      # or image (the paper's), plate, batch, compound
  test_fraction: 0.3
  val_fraction: 0.1   # of the training side
  tune_fraction: 0.1  # transfer: of the new line's training side
  folds: null         # with holdout=all: at most this many
  extra_lines: []     # cumulative
  from: null          # the split.csv of an earlier run

simulation:           # the panel used when there is no data.path
  seed: 0
  plates: 2           # for each cell line
  sites: 2
  cells: 5            # in a control image, on average
  size: 48            # of a crop, in pixels

hydra:
  help:
    template: |
      Train a model and score it on data that it has not seen.

        moa-train experiment=loco_cellline holdout=KPL4          the simulated panel
        moa-train experiment=within_cellline data.path=screen.zarr out=runs/first
        moa-train experiment=loco_compound holdout=all split.folds=5 model=gbt \
                  data.path=profiles.csv data.platemap=map.csv
        moa-train -m holdout=KPL4,MCF7 model=resnet18,gbt seed=0,1,2 out=runs/sweep

      experiment=  within_cellline, loco_cellline, loco_compound, locaclo, transfer, cumulative,
                   nsc, nscb, final
      holdout=     a cell line, a compound, [LINE,COMPOUND] or all
      model=       resnet18, gbt, linear, nearest, forest, svm, mlp, resnet18_paper, gbt_paper
      data.path=   a store or a feature table; also data.platemap, data.label, data.perturbation,
                   data.control, data.exclude, data.columns.NAME
      out=         the run's folder; the same command with the same out= resumes
      job=         a YAML file that holds any of these keys

      Also seed, init_from, split.*, trainer=ddp, trainer.*, augment, logger=wandb.
      --cfg job prints every key.
