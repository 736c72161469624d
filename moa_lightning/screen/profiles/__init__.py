"""Reading users' feature tables.

`choose` picks the tables among the files. Each source gives pieces, which `blocks` sorts into metadata and
features. `survey` notes every row's place, `runs` takes medians on the way where it can, and `shelf` holds
the rest by plate. `table` runs these in turn.
"""
