# Any other argument of Lightning's Trainer can be added: +trainer.gradient_clip_val=1
accelerator: auto
devices: 1
num_nodes: 1
precision: auto       # bf16-mixed where the processor has it, else 16-mixed on a GPU and 32-true on a CPU
max_epochs: null      # null: the model's own
workers: auto         # loader processes for each device; auto is none on a CPU
compile: false
