"""Do restaurants score worse when they are inspected on a weekend? A study with text beside a table.

The data are health inspections in Anchorage (Camus 2020). The table has the year and the size of the chain. Only the
name says what kind of business it is: a bar, a school canteen, a stall at a fair. The script writes its plot to the
working directory.
"""

import pandas as pd
from causaldata import restaurant_inspections
from sklearn.feature_extraction.text import CountVectorizer

import causalmatch as cm

data = restaurant_inspections.load_pandas().data.query("2016 <= Year <= 2017")
data = data.assign(name=data["business_name"].str.rstrip(". ").str.title())

# Word counts, as a sparse frame so that the columns keep their words. An array of embeddings would do as well.
counter = CountVectorizer(min_df=25, binary=True, token_pattern=r"[a-z]{3,}")
counts = counter.fit_transform(data["name"])
words = pd.DataFrame.sparse.from_spmatrix(counts, data.index, counter.get_feature_names_out())

# The two columns of the table get as much say as all the words. A business is inspected many times, and unit= keeps
# it from being its own match.
design = cm.Design.from_formula(
    "Weekend ~ Year + NumberofLocations", data, blocks={"words": words}, estimand="att", unit="name"
)
print(design.summary(), end="\n\n")
design.plot_balance().figure.savefig("text_and_table_balance.png", dpi=200)

# Which words set weekend inspections apart, and what became of them?
by_word = design.balance(block="words")[["mean_treated_after", "mean_control_before", "mean_control_after"]]
gaps = by_word["mean_treated_after"] - by_word["mean_control_before"]
print(by_word.loc[gaps.abs().nlargest(5).index].round(3), end="\n\n")

# Read the matches: the nearest one of some inspections.
pairs = design.pairs(columns=["name", "Year"]).drop_duplicates("name_unit")
print(pairs.filter(regex="name|Year").head(8).to_string(index=False), end="\n\n")

print(design.estimate("inspection_score").summary())
