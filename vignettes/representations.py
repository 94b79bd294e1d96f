"""Which representation should match documents? A comparison on simulated word counts with a known effect.

Each of 1,500 documents mixes a few of 12 topics. The topics drive both the treatment and the outcome, but
the analyst sees only the counts of 2,000 words: more columns than rows, and nearly all zeros.
"""

import numpy as np
import pandas as pd
from scipy import sparse, special
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.pipeline import make_pipeline

import causalmatch as cm

rng = np.random.default_rng(7)
topics = rng.dirichlet(np.full(12, 0.15), 1500)
vocabulary = rng.dirichlet(np.full(2000, 0.05), 12)
lengths = rng.lognormal(4.5, 0.5, (1500, 1))
counts = sparse.csr_array(rng.poisson(lengths * topics @ vocabulary))

slant = topics @ np.linspace(-2, 2, 12)
treatment = rng.random(1500) < special.expit(slant)
effects = 1 + 6 * topics[:, 5]
outcome = 3 * slant + 6 * topics[:, 6] + treatment * effects + rng.normal(size=1500)

candidates = {
    "random": "random",
    "euclidean": "euclidean",
    "jl": "jl",
    "propensity": "propensity",
    "propensity on PCA": cm.Propensity(on=cm.PCA(n_components=12)),
    "pca, 5": "pca",
    "pca, 12": cm.PCA(n_components=12),
    "lpp, 12": cm.LPP(n_components=12),
    "rhpt": "rhpt",
    "tf-idf + SVD": make_pipeline(TfidfTransformer(), TruncatedSVD(12)),
}

# "difference" on nearest matches compares their outcomes and nothing else, so its error is the representation's own.
rows = {}
for label, representation in candidates.items():
    results = cm.Matching(outcome, counts, treatment, representation=representation, method="nearest").fit(
        estimator="difference"
    )
    rows[label] = {
        "ATE": results.params["ATE"],
        "std err": results.bse["ATE"],
        "ATE error": results.params["ATE"] - effects.mean(),
        "unit error": np.sqrt(np.mean((results.ite - effects) ** 2)),
    }
print(f"The true ATE is {effects.mean():.2f}.\n")
print(pd.DataFrame(rows).T.round(2))
print(
    "\nA propensity score can balance the arms and still pair unlike documents, so its unit error is high."
    "\nThe topics here are linear in the counts, which suits PCA and LPP once they have enough components."
    "\nNone of the standard errors includes the bias of inexact matches. The default balances and corrects them:\n"
)
print(cm.Matching(outcome, counts, treatment).fit().summary_frame().round(2), end="\n\n")

# RHPT draws its hyperplanes at random. Does the answer depend on the draw?
short = cm.Matching(outcome, counts, treatment, representation=cm.RHPT(n_bits=256), method="nearest").fit(
    estimator="difference"
)
spread = short.seed_spread(n_seeds=6, n_bits=[256, 2048, 10_240])
print(spread)
spread.plot().figure.savefig("seed-spread.png")
