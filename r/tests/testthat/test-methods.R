need_backend()

design <- quick_design(replace = FALSE)
fit <- estimate_effect(design, "y", estimator = "difference")

test_that("results are plain R objects", {
  expect_named(coef(fit), "ATT")
  expect_identical(dimnames(vcov(fit)), list("ATT", "ATT"))
  expect_identical(dimnames(confint(fit, "ATT", 0.9)), list("ATT", c("5 %", "95 %")))
  expect_identical(nobs(fit), nrow(study))
  expect_named(tidy(fit, conf.int = TRUE), c("term", "estimate", "std.error", "statistic", "p.value", "conf.low", "conf.high"))
  expect_identical(glance(fit)[c("estimand", "estimator")], data.frame(estimand = "ATT", estimator = "difference"))
  expect_identical(tidy(design)$covariate, c("age", "score", "region[east]", "region[north]", "region[west]"))
  expect_type(list_plugins()$name, "character")
  expect_equal(summary(fit)$coefficients[["ATT", "Estimate"]], coef(fit)[["ATT"]])
  expect_output(print(fit), "Std. Error")
  expect_output(print(summary(fit, level = 0.8)), "[0.1", fixed = TRUE)
  expect_s3_class(utils::toLatex(summary(fit)), "Latex")
})

test_that("a design has what cobalt reads, row for row", {
  gaps <- quick_design(data = transform(study, age = replace(age, 1, NA)), missing = "drop")
  expect_identical(gaps$estimand, "ATT")
  expect_identical(gaps$treat, study$treat[-1])
  expect_equal(gaps$covs, study[-1, c("age", "score", "region")], ignore_attr = "row.names")
  means <- sapply(1:0, function(arm) with(gaps, weighted.mean(covs$age, weights * (treat == arm))))
  expect_equal((means[1] - means[2]) / sd(gaps$covs$age[gaps$treat == 1]), gaps$balance$smd_after[1])
  # cobalt would take these for something else.
  expect_length(intersect(names(gaps), c("data", "formula", "subclass", "s.weights")), 0)
})

test_that("matched data go into lm, coxph and marginaleffects", {
  matched <- matched_data(design)
  expect_true(all(table(matched$subclass, matched$treat) == 1))
  model <- lm(y ~ treat, matched, weights = weights)
  expect_equal(coef(model)[["treat"]], coef(fit)[["ATT"]])
  expect_error(matched_data(design, weights = "age"), "already have a column")

  skip_if_not_installed("survival")
  cox <- survival::coxph(survival::Surv(income, urban) ~ treat, matched, weights = weights, cluster = subclass)
  expect_equal(cox$n, nrow(matched))
  skip_if_not_installed("marginaleffects")
  expect_equal(marginaleffects::avg_comparisons(model, wts = "weights")$estimate, coef(fit)[["ATT"]])
})

test_that("a binary outcome has ratios, and a formula can make one", {
  binary <- estimate_effect(design, ~ I(y > 7), estimator = "difference")
  risks <- binary$outcome_means
  expect_true(any(abs(binary$effect_measures$estimate - risks[["treated"]] / risks[["control"]]) < 1e-12))
  expect_output(print(sensitivity(binary)), "E-value")
})

test_that("update repeats a call", {
  original <- causal_match(treat ~ age, study, representation = "euclidean")
  expect_named(update(original, . ~ . + score)$covs, c("age", "score"))
  expect_identical(update(original, estimand = "atc")$estimand, "ATC")
})

test_that("anchor regression at gamma = 1 is lm, names and all", {
  formula <- y ~ poly(age, 2) + region * score + log(income)
  gaps <- transform(study, score = replace(score, 4, NA))
  anchored <- anchor_regression(formula, gaps, anchors = ~sex, gamma = 1, missing = "drop")
  reference <- lm(formula, gaps, na.action = na.exclude)
  expect_equal(coef(anchored), coef(reference))
  expect_equal(residuals(anchored), unname(residuals(reference)))
  expect_equal(predict(anchored, study[9:10, ]), unname(predict(reference, study[9:10, ])))
})

test_that("a penalised fit has no standard errors, from a matrix too", {
  x <- as.matrix(study[c("age", "score")])
  lasso <- anchor_regression(x, study$y, study$region, gamma = 2, alpha = 0.1)
  expect_equal(coef(lasso), coef(anchor_regression(y ~ age + score, study, "region", gamma = 2, alpha = 0.1)))
  expect_true(all(is.na(tidy(lasso, conf.int = TRUE)[c("std.error", "conf.low")])))
  expect_equal(selection_frequencies(lasso, reps = 5), c(age = 1, score = 1))
  expect_identical(glance(lasso)$alpha, 0.1)
})

test_that("plots draw, and leave the margins as they were", {
  withr::local_pdf(NULL)
  grDevices::dev.control("enable")
  anchored <- anchor_regression(y ~ age + score, study, ~region, gamma = 2)
  margins <- graphics::par("mai")
  for (drawing in alist(plot(design, limit = 2), plot(fit, "overlap", main = "Mine"), plot(anchored))) {
    eval(drawing)
    expect_gt(length(grDevices::recordPlot()[[1]]), 8)
  }
  expect_equal(graphics::par("mai"), margins)
})

test_that("the default estimate follows from the weights and the fitted values", {
  gaps <- transform(study, age = replace(age, 1, NA))
  balanced <- causal_match(treat ~ age + score + sex, gaps, estimand = "att", missing = "drop")
  default <- estimate_effect(balanced, "y")
  treated <- gaps$treat == 1
  missed <- sapply(list(treated, !treated), function(arm) weighted.mean(residuals(default)[arm], weights(default)[arm]))
  predicted <- with(fitted(default), treated - control)
  expect_equal(mean(predicted[treated], na.rm = TRUE) + missed[1] - missed[2], coef(default)[["ATT"]])
  expect_equal(weights(default), weights(balanced))
  expect_equal(default$balance, balanced$balance)
  expect_identical(unname(balanced$mirrored), "sex[f]")
  expect_equal(coef(estimate_effect(balanced, "y", target = "sample")), coef(default))
  expect_error(fitted(fit), "no outcome model")
})

test_that("a fit on pairs shows the weights that it used", {
  corrected <- estimate_effect(design, "y")
  expect_gt(max(abs(weights(corrected) - weights(design))), 0.01)
  means <- sapply(1:0, function(arm) weighted.mean(study$score, weights(corrected) * (study$treat == arm)))
  expect_equal((means[1] - means[2]) / sd(study$score[study$treat == 1]), corrected$balance$smd_after[2])
})
