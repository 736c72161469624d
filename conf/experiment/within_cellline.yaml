# @package _global_
# Train on 70% of one cell line's wells, and test on the other 30%.
experiment: within_cellline
