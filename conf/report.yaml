defaults:
  - _self_
  - common

runs: null    # a folder with runs of moa-train anywhere below it, or a list of such folders
redraw: null  # a store, or the folder of one run of any command

hydra:
  help:
    template: |
      Compare the runs of a sweep: models by held-out line, paired differences, and the paper's figures.

        moa-train -m holdout=all model=resnet18,gbt seed=0,1,2 out=runs/sweep
        moa-report runs=runs/sweep out=comparison
        moa-report redraw=runs/first             draw one folder's own report again

      runs=    a folder with runs of moa-train anywhere below it, or a list of such folders
      out=     the folder for report.html, scores.csv, differences.csv and figures/
      redraw=  a store, or the out= of moa-train, moa-predict or moa-screen
      job=     a YAML file that holds any of these keys
