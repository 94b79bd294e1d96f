"""The sentences of a manuscript's methods section that describe a design, with the works behind it."""

from collections.abc import Sequence

from causalmatch.contracts import DISTRIBUTION, Component, Origin
from causalmatch.data.cohort import Cohort
from causalmatch.data.filling import FilledCovariates
from causalmatch.methods.arms import WeightedArms
from causalmatch.methods.study import WeightedStudy
from causalmatch.options import PROPENSITY
from causalmatch.reporting.arms import ArmsReport
from causalmatch.reporting.descriptions import describe_constraints
from causalmatch.reporting.design import DesignReport
from causalmatch.reporting.labels import Labels
from causalmatch.representations.propensity import Propensity
from causalmatch.representations.scikit_learn import Transformer
from causalmatch.representations.scores import Scores

NAMED_COVARIATES = 15
UNITS = {"ate": "unit", "att": "treated unit", "atc": "control", "ato": "unit"}


def in_words(items: Sequence[str]) -> str:
    """A list as a sentence has it."""
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def is_built_in(component: Component) -> bool:
    """Whether this package supplied it."""
    return component.origin.distribution == DISTRIBUTION


def foreign(kind: str, component: Component) -> str:
    """A plugin by its name, distribution and version, or a class of the user's own."""
    origin = component.origin
    settings = Component(component.instance, Origin("")).describe()
    source = "of our own" if origin.distribution is None else f"from {origin.distribution} {origin.version}"
    return f'the {kind} "{origin.name}"{settings} {source}'


def design_sentences(report: DesignReport | ArmsReport, labels: Labels) -> list[str]:
    """What was adjusted for, and how the weights came about."""
    weighted, cohort = report.weighted, report.weighted.cohort
    first = weighted.described if isinstance(weighted, WeightedArms) else weighted
    sentences = [f"We adjusted for {_covariates(cohort, labels)}.", *_rows(cohort)]
    if isinstance(weighted, WeightedArms) and weighted.multinomial is not None:
        kind = "overlap" if weighted.options.estimand == "ato" else "inverse probability"
        sentences.append(
            f"Without reference to the outcome, we gave each level {kind} weights (Li and Li 2019), from the "
            f"generalised propensity score (Imbens 2000) of a {weighted.multinomial.describe()}."
        )
    else:
        if isinstance(weighted, WeightedArms):
            focal = None if weighted.focal is None else cohort.levels.labels[weighted.focal]
            against = "all other rows (Yang et al. 2016)" if focal is None else f"the units of {focal}"
            sentences.append(
                f"Each level of the treatment was set against {against}, so that all share one target."
            )
        sentences.append(
            f"Without reference to the outcome, we {_method(first, is_part=first is not weighted)}."
        )
    options = weighted.options
    if constraints := describe_constraints(
        cohort, options, None if first is not weighted else first.study.trimmed
    ):
        trimming = " (Crump et al. 2009)" * isinstance(options.trim, tuple)
        sentences.append(f"The constraints were: {constraints}{trimming}.")
    uses_score = options.trim is not None or PROPENSITY in (options.caliper or {})
    if uses_score and (model := first.score.model) is not None and not _is_scored(first):
        sentences.append(
            f"For them we fitted {_score(Component(model, Origin('propensity', DISTRIBUTION)))}."
        )
    if lost := report.facts().get("Lost"):
        sentences.append(f"The estimate leaves out {lost}.")
    return [*sentences, "We judged balance by standardised mean differences (Austin 2009)."]


def _covariates(cohort: Cohort, labels: Labels) -> str:
    covariates, names = cohort.covariates.form, list[str]()
    blocks = cohort.covariates.matrix.layout.blocks if covariates.blocks else ()
    wide = [block.name for block in blocks if not block.is_table]
    for part in (
        [each for name, each in covariates.blocks.items() if name not in wide] if blocks else [covariates]
    ):
        names += [source for name in part.names for source in part.meaning(name).inputs]
    names = [labels.get(name) or name for name in dict.fromkeys(names)]
    if len(names) > NAMED_COVARIATES:
        names = [f"{len(names):,} covariates"]
    names += [
        f"the {len(covariates.blocks[name].names):,} columns of {labels.get(name) or name}" for name in wide
    ]
    return "; ".join(names) if any("," in name for name in names) else in_words(names)


def _rows(cohort: Cohort) -> list[str]:
    sentences, covariates = [], cohort.covariates
    if dropped := cohort.rows.n_dropped:
        sentences.append(f"We left out {dropped:,} of the {len(cohort.rows.kept):,} rows for missing values.")
    if isinstance(covariates, FilledCovariates) and covariates.filling.subjects:
        sentences.append(
            "Rows with missing covariates were kept: we adjusted for the observed values and for indicators of "
            "missingness (Rosenbaum and Rubin 1984)."
        )
    if "sample_weight" in cohort.tables:
        sentences.append("The analysis used the survey weights.")
    return sentences


def _method(weighted: WeightedStudy, *, is_part: bool) -> str:
    method, options, instance = weighted.method, weighted.options, weighted.method.instance
    unit = "unit of the target" if is_part else UNITS[options.estimand]
    count = options.n_neighbors or 1
    on = "" if weighted.representation is None else _distance(weighted.representation)
    nearest = "nearest neighbour" if count == 1 else f"{count} nearest neighbours"
    match method.origin.name if is_built_in(method) else None:
        case "balanced":
            among = ", among a shortlist that was found on a part of the bits (Lv et al. 2006)"
            among *= weighted.shortlisted
            return (
                f"matched each {unit} to its {instance.n_candidates:,} nearest neighbours in the other arm, with "
                f"replacement, by {on}{among}. The neighbours' weights were tilted by approximate entropy balancing "
                "(Hainmueller 2012; Wang and Zubizarreta 2020), towards equal means and distributions of the covariates"
            )
        case "nearest" if options.replace:
            return (
                f"matched each {unit} to its {nearest} in the other arm, with replacement and keeping ties "
                f"(Abadie and Imbens 2006), by {on}"
            )
        case "nearest":
            return f"matched each {unit} in turn to its {nearest}, without replacement (Rubin 1973), by {on}"
        case "optimal":
            return f"used optimal {count}:1 matching without replacement (Rosenbaum 1989), on {on}"
        case "full":
            limits = instance.describe().removeprefix("optimal full").partition(";")[0]
            return f"used optimal full matching (Rosenbaum 1991; Hansen 2004){limits}, on {on}"
        case "subclass":
            return f"formed {instance.n_classes:,} subclasses (Rosenbaum and Rubin 1984) of {on}"
        case "cem":
            bins = instance.describe().removeprefix("coarsened exact")
            return f"used coarsened exact matching (Iacus et al. 2012){bins}"
        case "cardinality":
            return (
                "used cardinality matching (Zubizarreta et al. 2014) to find a largest sample with standardised mean "
                f"differences within {instance.tolerance:g}"
                + f", in the ratio {instance.ratio}:1"
                * bool(instance.ratio)
            )
        case "entropy":
            return f"weighted the rows by {instance.describe()} (Hainmueller 2012)"
        case "ipw":
            return f"gave the rows {instance.describe()} (Li et al. 2018), from {on}"
    return f"weighted the rows with {foreign('method', method)}" + f", on {on}" * bool(on)


def _is_scored(weighted: WeightedStudy) -> bool:
    return weighted.representation is not None and isinstance(
        weighted.representation.instance, Propensity | Scores
    )


def _distance(representation: Component) -> str:
    instance = representation.instance
    if isinstance(instance, Propensity):
        return _score(representation)
    if isinstance(instance, Scores):
        return f"scores of our own ({instance.describe()})"
    if is_built_in(representation) and representation.origin.name == "mahalanobis":
        return f"the Mahalanobis distance (Rubin 1980), with the {instance.describe()}"
    return f"the {instance.metric.capitalize()} distance between {_codes(representation)}"


def _score(representation: Component) -> str:
    model, inner = representation.instance, representation.inner
    on = "" if inner is None else f", that is, on {_codes(Component(model.on, inner))}"
    return f"the propensity score (Rosenbaum and Rubin 1983; model: {model.describe()}{on})"


def _codes(representation: Component) -> str:
    instance = representation.instance
    covariates = "covariates" if getattr(instance, "scale", None) is None else "standardised covariates"
    if isinstance(instance, Transformer):
        return f"the covariates as transformed by {instance.describe()}"
    match representation.origin.name if is_built_in(representation) else None:
        case "rhpt":
            return f"codes from {instance.n_bits:,} random hyperplanes through the {covariates} (Dalvi et al. 2024)"
        case "euclidean":
            return f"the {covariates}"
        case "mahalanobis":
            return "the whitened covariates"
        case "pca":
            return f"principal components of the {covariates} ({instance.describe()})"
        case "lpp":
            return f"locality preserving projections (He and Niyogi 2003; {instance.describe()})"
        case "jl":
            return f"random projections (Johnson and Lindenstrauss 1984; {instance.describe()})"
        case "random":
            return "random points, which ignore the covariates"
    return f"the codes of {foreign('representation', representation)}"
