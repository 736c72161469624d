rotate: right_angles
flip: false
scale: 0
shift: 0
gain: 0
albumentations: []
