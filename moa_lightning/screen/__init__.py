"""Metadata, plate maps, the crop store and feature tables."""
