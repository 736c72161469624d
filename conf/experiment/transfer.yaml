# @package _global_
# Train on the other lines (or take init_from=), go on with a balanced 10% of this line's 70%,
# and test on its 30%, before and after. The model's own transfer settings say how it goes on.
experiment: transfer
