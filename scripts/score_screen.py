"""moa-screen's scores on the public screens in MOA_TEST_DATA, and on simulated ones.

python scripts/score_screen.py [real] [planted] [null] [--seeds 3]
"""

import argparse
import logging
import os
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy import stats

from moa_lightning import Design, analyse_screen, cluster_profiles, enrich, open_screen, read_gene_sets
from moa_lightning.discovery.explore import explore
from moa_lightning.discovery.settings import Settings
from moa_lightning.discovery.simulate import SimulatedScreen
from moa_lightning.screen.screen import Screen


def columbus(folder: Path, design: Design) -> Screen:
    with TemporaryDirectory() as unpacked, tarfile.open(folder / "columbus_export.tar.xz") as archive:
        archive.extractall(unpacked, filter="data")
        return open_screen(unpacked, design, folder / "platemap.csv")


def show(title: str, rows: list[dict[str, float]]) -> None:
    table = pd.DataFrame(rows).astype(float)
    print(f"\n{title}")
    for name, values in table.items():
        print(f"  {name:58} {values.mean():.3g}" + (f" ± {values.std():.2g}" if len(table) > 1 else ""))


def schibler_wells(data: Path) -> dict[str, float]:
    folder = data / "schibler_wells"
    found = explore(columbus(folder, Design(perturbation="gene", reagent="sirna", control=("neg",))))
    wells, hits = found.wells, found.hits.set_index("gene")
    library = hits.drop(["pos", "sibrd4", "sikiller"])
    roundness = found.z.filter(like="Roundness").iloc[:, 0].groupby(wells["sirna"].astype(object)).mean()
    authors = pd.read_csv(folder / "authors_roundness_scores.csv.gz").query("wellAnno == 'sample'")
    theirs = authors.groupby("siRNAID")["score"].mean()
    return {
        "sikiller wells that are toxic": wells.loc[wells["gene"] == "sikiller", "toxic"].mean(),
        "library genes that are hits": library["hit"].mean(),
        "library wells that are hits": wells.loc[wells["gene"].isin(library.index), "hit"].mean(),
        "sibrd4 wells that are hits": wells.loc[wells["gene"] == "sibrd4", "hit"].mean(),
        "sibrd4: q": hits.loc["sibrd4", "q"],
        "roundness per siRNA: Spearman with the authors' scores": roundness.corr(theirs, "spearman"),
    }


def schibler_cells(cells: Screen, seed: int) -> dict[str, float]:
    analysis = analyse_screen(cells, settings=Settings(seed=seed))
    ranked = analysis.ranking.table.query("`class` == 'lamin A loss'").set_index("gene")
    return {
        "rank of LMNA for lamin A loss": ranked.index.get_loc("LMNA") + 1,
        "its score": ranked.loc["LMNA", "score"],
        "the next highest score": ranked["score"].drop("LMNA").max(),
        "other genes with q < 0.05": (ranked["q"].drop("LMNA") < 0.05).mean(),
        "accuracy on cells of test wells": analysis.classification.scores["cell"]["accuracy"],
    }


def periscope(data: Path) -> dict[str, float]:
    profiles = pd.read_csv(data / "periscope_genes/HeLa_HPLM_hit_list_PCA.csv.gz", index_col=0)
    clusters = cluster_profiles(profiles).labels
    found = enrich(clusters, read_gene_sets(data / "gene_sets/go_bp_human_2022-07.gmt.gz"))
    terms = ["ribosome biogenesis", "mitochondrial translation"]
    best = {f"{term}: q": found.loc[found["term"].str.startswith(f"{term} ("), "q"].min() for term in terms}
    return {"clusters": clusters.nunique()} | best


def planted(seed: int) -> dict[str, float]:
    screen = SimulatedScreen(seed=seed)
    analysis = analyse_screen(screen.plates(), gene_sets=screen.gene_sets, settings=Settings(seed=seed))
    truth = screen.truth.set_index("gene")
    ranked = analysis.ranking.table.join(truth, on="gene")
    own = ranked["pathway"] == ranked["class"]
    stage_a = truth.index[truth.index.isin(analysis.exploration.hits.query("hit")["gene"])]
    stage_a = truth.loc[stage_a.intersection(ranked["gene"].unique()), "pathway"]
    omitted = ranked[own & ~ranked["listed"]]
    lists = analysis.findings.hit_lists.query("cutoff == 0.005").sum(numeric_only=True)
    return {
        "pathways that became a class, of 3": ranked.loc[own, "class"].nunique(),
        "genes that the sets omit: found by stage D": omitted["hit"].mean(),
        "genes that the sets omit: hits of stage A": omitted["gene"].isin(stage_a.index).mean(),
        "a pathway's share of its class's hits": own[ranked["hit"]].mean(),
        "a pathway's share of stage A's hits": np.mean(
            [(stage_a == name).mean() for name in ranked["class"].unique()]
        ),
        "genes with no effect among a class's hits": ranked.loc[ranked["hit"], "pathway"].isna().mean(),
        "known genes in the lists at p < 0.005: stage D": lists["known"] / lists["n"],
        "known genes in the lists at p < 0.005: stage A": lists["known_stage_a"] / lists["n_stage_a"],
    }


def no_effects(**how: float) -> dict[str, float]:
    found = [explore(SimulatedScreen(pathways=0, seed=100 + seed, **how).wells()) for seed in range(20)]
    p = np.concatenate([one.hits["p"].dropna() for one in found])
    return {
        "screens with any hit, of 20": sum(one.hits["hit"].any() for one in found),
        "screens with any hit well": sum(one.wells["hit"].any() for one in found),
        "Kolmogorov-Smirnov distance from uniform": stats.kstest(p, "uniform").statistic,
    } | {f"genes with p < {cutoff}": (p < cutoff).mean() for cutoff in (0.05, 0.01, 0.001)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["real", "planted", "null"])
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    seeds = range(options.seeds)
    logging.disable(logging.WARNING)
    if "real" in options.parts:
        data = Path(os.environ["MOA_TEST_DATA"])
        show("schibler_wells", [schibler_wells(data)])
        cells = columbus(data / "schibler_cells", Design("phenotype", "gene", "oligo", ("siNEG",)))
        show("schibler_cells", [schibler_cells(cells, seed) for seed in seeds])
        show("periscope_genes", [periscope(data)])
    if "planted" in options.parts:
        show("Simulated, with planted pathways", [planted(10 + seed) for seed in seeds])
    if "null" in options.parts:
        show("Simulated, with no effects", [no_effects()])
        side_effects = no_effects(genes=368, reagents=3, off_target=0.5)
        show("Simulated, with three siRNAs a gene that have only side effects", [side_effects])
        show(
            "Simulated, with no effects and heavy-tailed noise (t, 4 degrees of freedom)",
            [no_effects(tails=4)],
        )


if __name__ == "__main__":
    main()
