need_backend()

doses <- c("none", "low", "high")
panel <- transform(study, patient = rep(1:80, 3), dose = factor(doses[1 + treat + urban], doses))

test_that("unit reaches Python as a name, a formula or values, and a dot leaves it out", {
  expected <- in_python(data = panel, "(lambda r: [r.params.iloc[0], r.bse.iloc[0]])(cm.Design.from_formula(
    'treat ~ age + score', data, unit='patient', representation='mahalanobis', estimand='att'
  ).estimate('y', estimator=cm.BiasCorrected('ols')))")
  columns <- panel[c("treat", "age", "score", "patient", "y")]
  for (unit in list("patient", ~patient)) {
    expect_equal(numbers(quick_effect(quick_design(treat ~ . - y, columns, unit = unit))), expected)
  }
  design <- quick_design(treat ~ age + score, panel, unit = paste("no.", panel$patient))
  expect_equal(numbers(quick_effect(restored(design))), expected)
  expect_named(causal_match(columns[2:4], columns$treat, unit = "patient", method = "entropy")$covs, c("age", "score"))
  expect_error(quick_design(unit.id = ~site), "Did you mean 'unit'")
})

test_that("without replacement, people are used as MatchIt uses them", {
  skip_if_not_installed("MatchIt")
  withr::local_seed(2)
  # MatchIt also matches only one row of each treated person, so here they have one each.
  rows <- data.frame(patient = c(1:60, rep(61:140, 3)), treat = rep(1:0, c(60, 240)), chance = runif(300))
  theirs <- MatchIt::matchit(treat ~ chance, rows, distance = rows$chance, unit.id = ~patient)
  ours <- causal_match(treat ~ chance, rows, representation = ~chance, unit = ~patient, estimand = "att", replace = FALSE)
  pairs <- matched_pairs(ours)
  expect_equal(pairs$match, as.integer(theirs$match.matrix[as.character(pairs$unit), 1]))
  expect_equal(nrow(pairs), sum(rows$treat))
})

test_that("three levels give Python's contrasts and covariance", {
  design <- causal_match(
    dose ~ age + score, panel, reference = "none", treated = "high", estimand = "att", method = "ipw",
    representation = "propensity"
  )
  fit <- quick_effect(design)
  expected <- in_python(data = panel, "(lambda r, k: [*r.params[k], *r.cov_params().loc[k, k].to_numpy().ravel()])(
    cm.Design.from_formula('dose ~ age + score', data, reference='none', treated='high', estimand='att', method='ipw'
  ).estimate('y', estimator=cm.BiasCorrected('ols')), ['low', 'high'])")
  expect_equal(unname(c(coef(fit), vcov(fit))), expected)
  expect_named(coef(fit), c("low", "high"))
  expect_equal(design$treat, panel$dose)
  expect_equal(design$focal, "high")
  expect_equal(matched_data(design)$distance, unlist(in_python(data = panel, "cm.Design.from_formula(
    'dose ~ age + score', data, reference='none', method='ipw').matched_data()['propensity'].tolist()")))
  expect_equal(fit$pairwise["high vs low", "coef"], unname(diff(coef(fit))))
  expect_equal(confint(restored(fit), level = 0.5), confint(fit, level = 0.5))
  expect_equal(glance(fit)$n.treated, sum(panel$dose != "none"))
  expect_equal(dim(predict(fit)), c(nrow(panel), 2))
  expect_error(sensitivity(fit), "three or more levels")
})

test_that("tables and plots hold all levels, and a number names a factor's level", {
  design <- causal_match(factor(survey) ~ age + score, study, reference = 2, representation = "mahalanobis")
  expect_named(design$sizes, c("2", "1", "3"))
  expect_setequal(design$balance$comparison, c("1 vs 2", "3 vs 2", "3 vs 1"))
  pairs <- matched_pairs(design)
  expect_equal(as.character(study$survey[pairs$match]), pairs$level)
  expect_equal(matched_data(design)$weights, weights(design))
  withr::local_pdf(NULL)
  expect_no_error(plot(design))
  expect_no_error(plot(design, "overlap"))
})
