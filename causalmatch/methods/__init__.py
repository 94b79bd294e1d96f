"""From covariates and a treatment to weights."""
