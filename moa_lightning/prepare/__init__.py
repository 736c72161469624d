"""From microscope exports, crops or the simulator to a store, and from a store to features."""
