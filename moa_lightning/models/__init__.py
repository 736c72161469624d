"""Networks and estimators behind one interface."""
