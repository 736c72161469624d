rotate: any           # or right_angles, none
flip: true
scale: 0.075          # SD of the logarithm of the zoom
shift: 0.025          # SD, as a share of the crop's width
gain: 0.1             # SD of the logarithm of each channel's brightness
albumentations: []    # transforms of each cell, in the loader: see blur_noise.yaml
