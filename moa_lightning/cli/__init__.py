"""The commands: each turns a Hydra config into plain calls."""
