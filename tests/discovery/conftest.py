from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from moa_lightning.discovery.simulate import SimulatedScreen


@pytest.fixture(scope="session")
def quiet():
    """A simulated screen in which nothing happens."""

    def simulate(**how):
        return SimulatedScreen(**{"pathways": 0, "genes": 368, "features": 12, "cells": 40} | how)

    return simulate


@pytest.fixture(scope="session")
def moved():
    """A screen in which the rows that match a query have features shifted, in about their SDs."""

    def move(screen, query, by, features=slice(0, 6)):
        values = screen.features.to_numpy().copy()
        rows = screen.metadata.eval(query).to_numpy() if isinstance(query, str) else np.asarray(query)
        values[np.ix_(rows, np.arange(values.shape[1])[features])] *= np.exp(0.06 * np.asarray(by))
        return replace(screen, features=pd.DataFrame(values, columns=screen.features.columns))

    return move
