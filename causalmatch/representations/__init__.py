"""Maps from covariates to the codes that are matched."""
