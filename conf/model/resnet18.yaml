# ImageNet's ResNet18, made aware of each plate's negative controls.
kind: network
name: resnet18
backbone: resnet18.a1_in1k  # any timm model
pretrained: true
stages: 3               # of the backbone, from its start; null for all. The fourth adds time, not accuracy
pool_stages: true       # classify from every stage's mean activations, not from the last one's alone
probe: 2                # the weight of each channel's frozen ImageNet features, beside the trained ones' 1
size: auto              # of the input: a small crop is enlarged 1.5 times. Or pixels, or paper
standardise: true       # square roots of the pixels, relative to the controls' brightness
use_controls: true      # of each plate, for brightness and as the embeddings' origin
skip_inactive: true     # leave out of training the low doses that do nothing
balance: each_epoch     # a fresh draw of every class; or once (the paper's), none
batch_size: 32          # for each device
learning_rate: 0.002
weight_decay: 0.05
schedule: one_cycle     # or constant
label_smoothing: 0.1
epochs: null            # null: enough to show `budget` cells, but from 4 to 40
budget: 16000
views: 2                # turns and flips of a cell that are averaged in prediction
pooling: mean           # of the cells' log-probabilities; or vote
