defaults:
  - data: default
  - _self_
  - common

images: null          # a microscope's export, a load_data table or an OME-Zarr plate
crops: null           # or pre-cut crops: .npy, .npz, or a folder
cells: null           # and their table, one row for each
channels: null        # [DNA,actin] in the source's order, or {DNA:5,ER:4} by number or name
nuclei: DNA           # the channel that stains them
pattern: null         # a regular expression, for file names that are not recognised
plate: null           # names the plate, or picks one where the files name theirs; {NEW:OLD} renames
time: null            # the time point to use, where there are several
pixel_size: null      # µm, where the files do not say
crop: null            # cell (a new store's default), paper or tiles
crop_width: null      # µm; 80 by default
crop_size: null       # stored pixels; 96 by default, and 64 for coarse images
centres: null         # a table of nucleus centres, in place of detection
illumination: true    # even out the light across the field
keep_flagged: false   # also cut the fields that are out of focus or saturated
like: null            # a run or a store whose geometry to copy
dry_run: false

hydra:
  help:
    template: |
      Make a store of single-cell crops, or add plates to one.

        moa-prepare images=export/ dry_run=true                    what is there
        moa-prepare images=export/ 'channels={DNA:1,actin:2}' data.platemap=map.csv out=screen.zarr
        moa-prepare images=new/ 'channels={DNA:1,actin:2}' like=runs/final out=new.zarr
        moa-prepare crops=crops.npz cells=cells.csv 'channels=[DNA,actin,tubulin]' out=cells.zarr
        moa-prepare -m images=export/ plate=P1,P2 hydra/launcher=slurm out=screen.zarr

      images=      a folder from an ImageXpress, Opera Phenix, Operetta, Yokogawa, IN Cell or Cellomics;
                   a CellProfiler load_data table; an OME-Zarr plate
      pattern=     for other file names: a regular expression with the groups well (or row and column),
                   channel, and if need be plate, site, z and time
      crops=       pre-cut crops: an array with cells=TABLE, a table of paths, or a folder for each class
      channels=    names in the source's order, or {NAME:number or name in the source}
      nuclei=      the nuclear channel (DNA)
      plate=       names the plate, or picks one where the files name theirs
      pixel_size=  in µm, where the files do not say
      crop=        cell (80 µm around each nucleus), paper (300 pixels) or tiles
      like=        a run or a store: cut crops as they were cut for it
      out=         the store; the same command finishes an interrupted job
      job=         a YAML file that holds any of these keys

      Also time, crop_width, crop_size, centres, illumination, keep_flagged, data.columns.NAME.
      --cfg job prints every key.
