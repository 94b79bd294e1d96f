# MatchIt's weights and scores for its other designs, and optmatch's full matchings, on the data of matched_pairs.R.
suppressPackageStartupMessages({
  library(MatchIt)
  library(optmatch)
})
output <- function(table, name) {
  path <- file.path(commandArgs(trailingOnly = TRUE)[1], paste0("designs_", name, ".csv"))
  write.csv(table, path, row.names = FALSE, quote = FALSE)
}
data <- read.csv("matched_pairs_data.csv")
model <- treat ~ a + b + c

cases <- list(
  subclass = list(method = "subclass"),
  subclass_ate = list(method = "subclass", estimand = "ATE", subclass = 4),
  subclass_atc = list(method = "subclass", estimand = "ATC", subclass = 3),
  subclass_probit = list(method = "subclass", link = "probit", subclass = 4),
  cem = list(method = "cem"),
  cem_ate = list(method = "cem", estimand = "ATE", cutpoints = list(a = 3, b = "q3", c = c(30, 50))),
  trimmed = list(link = "linear.logit", discard = "both"),
  probability_caliper = list(caliper = 0.1),
  raw_probability_caliper = list(caliper = 0.01, std.caliper = FALSE, link = "probit")
)
fits <- lapply(cases, function(options) suppressWarnings(do.call(matchit, c(list(model, data), options))))
# With discard, MatchIt's subclasses aren't quantiles of the rows that stay, so it is given those alone.
kept <- !fits$trimmed$discarded
within <- matchit(model, data[kept, ], "subclass", distance = plogis(fits$trimmed$distance[kept]), subclass = 4)
fits$subclass_trimmed <- list(weights = replace(numeric(nrow(data)), kept, within$weights))
output(as.data.frame(lapply(fits, function(fit) signif(fit$weights, 12))), "weights")

score <- match_on(predict(glm(model, binomial, data, control = list(epsilon = 1e-14))), z = data$treat)
mahalanobis <- match_on(model, data = data)
total <- function(distances, within = NULL, ...) {
  allowed <- if (is.null(within)) distances else distances + within
  sets <- suppressWarnings(fullmatch(allowed, data = data, tol = 1e-9, ...))
  linked <- outer(sets[rownames(distances)], sets[colnames(distances)], "==")
  c(rows = sum(!is.na(sets)), total = signif(sum(as.matrix(distances)[which(linked)]), 10))
}
totals <- rbind(
  score = total(score),
  score_limits = total(score, min.controls = 1 / 2, max.controls = 4),
  mahalanobis = total(mahalanobis),
  mahalanobis_from_two = total(mahalanobis, min.controls = 2, max.controls = 5),
  exact = total(mahalanobis, exactMatch(treat ~ site, data = data)),
  caliper = total(mahalanobis, caliper(match_on(setNames(data$c, rownames(data)), z = data$treat), 0.5))
)
output(data.frame(case = rownames(totals), totals), "full")

full <- function(estimand) matchit(model, data, "full", distance = "mahalanobis", estimand = estimand, tol = 1e-9)$weights
output(as.data.frame(lapply(c(att = "ATT", ate = "ATE", atc = "ATC"), function(name) signif(full(name), 12))), "full_weights")
