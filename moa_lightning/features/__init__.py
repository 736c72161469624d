"""Normalisation, selection and sphering, as scikit-learn transformers."""
