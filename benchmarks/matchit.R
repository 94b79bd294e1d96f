# Time one design in R, from a data frame in memory to its matches. Prints wall and CPU seconds.
# Usage: Rscript matchit.R PEER FILE ROWS COLUMNS, where FILE holds doubles by column, the treatment last.
suppressPackageStartupMessages({
  library(MatchIt)
  library(Matching)
  library(optmatch)
})
options(optmatch_max_problem_size = Inf)
arguments <- commandArgs(trailingOnly = TRUE)
rows <- as.integer(arguments[3])
columns <- as.integer(arguments[4])
values <- matrix(readBin(arguments[2], "double", rows * (columns + 1)), rows)
exog <- values[, seq_len(columns)]
data <- data.frame(exog, treat = values[, columns + 1])
model <- reformulate(names(data)[seq_len(columns)], "treat")
on_score <- function() match_on(predict(glm(model, binomial, data)), z = data$treat)

seconds <- system.time(switch(arguments[1],
  matchit_mahalanobis = matchit(model, data, distance = "mahalanobis"),
  matching_mahalanobis = Match(Tr = data$treat, X = exog, estimand = "ATT", Weight = 2),
  matchit_propensity = matchit(model, data, link = "linear.logit"),
  matchit_caliper = matchit(model, data, link = "linear.logit", caliper = 0.2),
  matchit_replace = matchit(model, data, link = "linear.logit", replace = TRUE),
  optmatch_full = fullmatch(on_score(), data = data),
  optmatch_full_mahalanobis = fullmatch(match_on(model, data = data), data = data),
  optmatch_full_limits = fullmatch(on_score(), min.controls = 1 / 2, max.controls = 10, data = data),
  matchit_subclass = matchit(model, data, method = "subclass"),
  matchit_cem = matchit(model, data, method = "cem"),
  stop("Unknown peer: ", arguments[1])
))
cat(seconds[["elapsed"]], seconds[["user.self"]] + seconds[["sys.self"]], "\n")
