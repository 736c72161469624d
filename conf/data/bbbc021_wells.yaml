# BBBC021 (Caie et al. 2010; profiles by Ljosa et al. 2013): 632 wells of MCF7 cells, 12 mechanisms.
# It is downloaded on first use.
defaults:
  - default
  - _self_

example: bbbc021_wells
