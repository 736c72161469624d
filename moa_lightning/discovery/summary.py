"""What an analysis found and what it chose, as plain data and in plain words."""

from dataclasses import asdict
from typing import Any

from moa_lightning.discovery.analysis import Analysis
from moa_lightning.discovery.explore import REFERENCES
from moa_lightning.errors import listing

FORMAT_VERSION = 1
NOTABLE = 0.3  # a position effect, in standard deviations of a well


def summarise(analysis: Analysis) -> dict[str, Any]:
    exploration, screen = analysis.exploration, analysis.exploration.screen
    summary = {
        "format_version": FORMAT_VERSION,
        "command": "screen",
        "simulated": screen.simulated,
        "design": asdict(screen.design),
        "settings": asdict(analysis.settings),
        "stopped": analysis.stopped,
        "references": {str(line): asdict(choice) for line, choice in exploration.references.items()},
        "explore": _explored(analysis),
        "annotate": _annotated(analysis),
        "classify": _classified(analysis),
        "rank": _ranked(analysis),
    }
    return summary | {"findings": _sentences(summary)}


def _explored(analysis: Analysis) -> dict[str, Any]:
    exploration = analysis.exploration
    hits, plates = exploration.hits, exploration.plates
    names = hits[exploration.screen.design.perturbation]
    effects = plates.filter(regex="_effect$").mean().dropna()
    return {
        "plates": len(plates),
        "wells": len(exploration.wells),
        "toxic_wells": int(exploration.wells["toxic"].sum()),
        "has_cell_counts": bool(exploration.wells["relative_count"].notna().any()),
        "features": len(exploration.features),
        "features_kept": exploration.z.shape[1],
        "factors": exploration.factors.shape[1],
        "perturbations": len(hits),
        "hits": int(hits["hit"].sum()),
        "toxic": int(hits["toxic"].sum()),
        "strongest": list(names[hits["hit"]][:10]),
        "clusters": int(analysis.clusters.clustering.labels.nunique()),
        "position_effects": {name.removesuffix("_effect"): float(size) for name, size in effects.items()},
    }


def _annotated(analysis: Analysis) -> dict[str, Any] | None:
    if not (annotation := analysis.annotation):
        return None
    found = annotation.enrichment[annotation.enrichment["q"] < analysis.settings.fdr]
    return {
        "background": len(annotation.sets.genes),
        "unmatched": len(annotation.sets.unmatched),
        "best_terms": found.drop_duplicates("cluster")[["cluster", "term", "overlap", "q"]].to_dict(
            "records"
        ),
        "classes": annotation.classes["class"].value_counts(sort=False).to_dict(),
    }


def _classified(analysis: Analysis) -> dict[str, Any] | None:
    if not (analysis.labelling and (model := analysis.classification)):
        return None
    return {
        "classes_from": analysis.classes_from,
        "classes": model.classes,
        "level": analysis.labelling.cells.level,
        "wells": dict(zip(model.classes, (analysis.labelling.counts > 0).sum(0).tolist(), strict=True)),
        "sampled": model.rows,
        "classifier": model.models[0].settings,
        "test": model.scores,
        "seconds": round(model.seconds, 2),
    }


def _ranked(analysis: Analysis) -> dict[str, Any] | None:
    if not (analysis.ranking and analysis.findings):
        return None
    name, table = analysis.exploration.screen.design.perturbation, analysis.ranking.table
    new = analysis.findings.probabilities.loc[lambda rows: rows["new_phenotype"]]
    return {
        "scored": int(analysis.ranking.wells.cells.sum()),
        "ranked": int(table[name].nunique()),
        "hits": {label: list(own.loc[own["hit"], name]) for label, own in table.groupby("class")},
        "new_phenotypes": [
            {"group": int(group), "members": list(own[name])} for group, own in new.groupby("group")
        ],
    }


def _sentences(summary: dict[str, Any]) -> list[str]:
    found, settings = summary["explore"], summary["settings"]
    lines = ["The data is simulated."] if summary["simulated"] else []
    lines.append(
        f"Hits: {found['hits']:,} of {found['perturbations']:,} perturbations (q < {settings['fdr']:g}, "
        f"effect {settings['min_effect']:g} or more). Toxic: {found['toxic']:,}."
        + (f" The strongest hits are {listing(found['strongest'][:5])}." if found["hits"] else "")
    )
    for line, choice in summary["references"].items():
        where = f" in {line}" if len(summary["references"]) > 1 else ""
        lines.append(f"Wells{where} were compared with {REFERENCES[choice['name']]}. {choice['reason']}")
    if places := [name for name, size in found["position_effects"].items() if size >= NOTABLE]:
        lines.append(
            f"Effects of position were found and corrected: {listing(places)}. If your rows or columns were "
            "filled by pathway, compare with correct_position=false."
        )
    for best in (summary["annotate"] or {}).get("best_terms", []):
        lines.append(f"Cluster {best['cluster']} is enriched for {best['term']} (q = {best['q']:.1g}).")
    if (model := summary["classify"]) and (test := model["test"].get(model["level"])):
        kappa = "" if test["kappa"] is None else f" (kappa {test['kappa']:.2f})"
        lines.append(
            f"Of {test['n']:,} {'cells from ' * (model['level'] == 'cell')}test wells, "
            f"{test['accuracy']:.1%} were put in the right one of {len(model['classes'])} classes{kappa}."
        )
    if ranked := summary["rank"]:
        if not ranked["ranked"]:
            lines.append("Every sample was used in training, so none is ranked.")
        for label, hits in ranked["hits"].items():
            if hits:
                lines.append(f"Like {label}, from wells not used in training: {listing(hits, 5)}.")
        if bare := [label for label, hits in ranked["hits"].items() if not hits]:
            lines.append(f"Nothing outside the training wells is significantly like: {listing(bare, 5)}.")
        for group in ranked["new_phenotypes"]:
            lines.append(
                f"Alike, but like no class, so perhaps a new phenotype: {listing(group['members'], 5)}."
            )
    return lines + ([f"The analysis stopped early. {summary['stopped']}"] if summary["stopped"] else [])
