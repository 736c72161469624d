"""Hits, clusters, classes and rankings in an unlabelled screen."""
