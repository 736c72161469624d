path: null            # a store, or a feature table: file, folder or glob; or a list of them
example: null         # public data in place of path: set by data=bbbc021_wells
platemap: null        # one table or a list of them, joined on
label: moa            # the column to predict
perturbation: compound
reagent: null         # the column that tells a gene's siRNAs or guides apart
control: DMSO         # the perturbation, or a list of them, that marks negative controls; null for none
positive: null        # positive controls, for plate quality
control_as_class: false
exclude: null         # a table of plates, wells or sites to leave out
columns:              # your name for a column, where it is not recognised
  cell_line: null
  batch: null
  plate: null
  well: null
  site: null
  compound: null
  concentration: null
  moa: null
