"""Voting, scores, calibration and calls."""
