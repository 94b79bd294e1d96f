# Fit BART or a causal forest on one thread. Prints the CPU seconds, an effect for each row, and the ATE.
# Usage: Rscript trees.R PEER FILE SEED. FILE is a CSV of y, z and the covariates. Rows without y are only predicted.
# The peer "dbarts-att" predicts only what an ATT needs, and prints the seconds and the ATT.
arguments <- commandArgs(trailingOnly = TRUE)
data <- as.matrix(read.csv(arguments[2]))
seen <- !is.na(data[, "y"])
y <- data[seen, "y"]
z <- data[seen, "z"]
x <- data[seen, -(1:2), drop = FALSE]
new <- data[!seen, -(1:2), drop = FALSE]
set.seed(as.integer(arguments[3]))

fit_bart <- function(asked) {
  dbarts::bart(cbind(x, z), y, asked, ntree = 200, nskip = 200, ndpost = 800, verbose = FALSE)
}

bart_att <- function() {
  fit <- fit_bart(cbind(x[z == 1, , drop = FALSE], z = 0))
  mean(fit$yhat.train.mean[z == 1] - fit$yhat.test.mean)
}

bart <- function() {
  fit <- fit_bart(cbind(rbind(x, new, new), z = c(1 - z, rep(0:1, each = nrow(new)))))
  means <- split(fit$yhat.test.mean, factor(rep(1:3, c(nrow(x), nrow(new), nrow(new))), 1:3))
  c((2 * z - 1) * (y - means[[1]]), means[[3]] - means[[2]], mean((2 * z - 1) * (fit$yhat.train.mean - means[[1]])))
}

forest <- function() {
  fit <- grf::causal_forest(x, y, z, num.threads = 1)
  c(fit$predictions, predict(fit, new, num.threads = 1)$predictions, grf::average_treatment_effect(fit)[["estimate"]])
}

invisible(loadNamespace(sub("-att", "", arguments[1])))
seconds <- system.time(effects <- switch(arguments[1], dbarts = bart(), "dbarts-att" = bart_att(), grf = forest()))
cat(seconds[["user.self"]] + seconds[["sys.self"]], effects)
