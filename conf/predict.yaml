defaults:
  - data: default     # label, perturbation, control and the like default to the run's own
  - _self_
  - common

run: null             # the folder of a moa-train run, or `pretrained`
plate: null           # only this plate, or a list of them
embeddings: well      # a row of embeddings.parquet is a well, an image or a cell
fdr: 0.05             # the share of inactive treatments that may be among those called active
toxic_below: 0.3      # of the cell count of the plate's controls
min_cells: 5          # in a well or treatment
min_similarity: null  # to a training treatment, for a class; null: calibrated on the training compounds

trainer:              # a network's hardware, as in moa-train
  accelerator: auto
  precision: auto
  workers: auto
  compile: false

hydra:
  help:
    template: |
      Apply a trained model to a new screen. Each treatment is called as a class, or as inactive,
      unknown, toxic or too_few_cells.

        moa-predict run=runs/final data.path=new.zarr out=calls
        moa-predict run=runs/final data.path=profiles.csv data.platemap=map.csv
        moa-predict run=pretrained data.path=new.zarr            embeddings, with no training
        moa-predict -m plate=P1,P2 run=runs/final data.path=new.zarr out=calls
                                         a job for each plate; the plain command then gathers them

      run=         the folder of a moa-train run, or pretrained
      data.path=   a store or a feature table; also data.platemap, data.exclude, data.columns.NAME.
                   data.control, data.perturbation and data.label default to the run's
      embeddings=  well, image or cell
      out=         the output folder; the same command with the same out= resumes
      job=         a YAML file that holds any of these keys

      Also plate, fdr, toxic_below, min_cells, min_similarity, trainer.*. --cfg job prints every key.
