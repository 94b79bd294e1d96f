need_backend()

fit <- quick_effect()
anchored <- anchor_regression(y ~ age + region, study, ~sex, gamma = 2)

test_that("mice pools fits by Rubin's rules, with their degrees of freedom", {
  skip_if_not_installed("mice")
  gaps <- transform(study, score = replace(score, 1:20, NA))[c("treat", "age", "score", "region", "y")]
  imputed <- mice::complete(mice::mice(gaps, m = 4, maxit = 1, seed = 1, printFlag = FALSE), "all")
  fits <- lapply(imputed, function(data) quick_effect(quick_design(data = data)))
  pooled <- summary(mice::pool(fits), conf.int = TRUE)

  between <- (1 + 1 / 4) * var(sapply(fits, coef))
  total <- mean(sapply(fits, vcov)) + between
  complete <- fits[[1]]$df
  df <- 1 / ((between / total)^2 / 3 + (complete + 3) / (complete * (complete + 1) * (1 - between / total)))
  expect_equal(pooled[["97.5 %"]] - pooled$estimate, qt(0.975, df) * sqrt(total))
  expect_equal(mice::pool(list(anchored, anchored))$pooled$dfcom, rep(min(anchored$df), 4))
})

test_that("lmtest gives a fit's own intervals and p-values", {
  skip_if_not_installed("lmtest")
  expect_lt(df.residual(fit), nrow(study))
  for (object in list(fit, anchored)) {
    margins <- qt(0.95, object$df) * sqrt(diag(vcov(object)))
    expect_equal(lmtest::coefci(object, level = 0.9)[, 2], coef(object) + margins, ignore_attr = TRUE)
    expect_equal(lmtest::coeftest(object)[, "Pr(>|t|)"], tidy(object)$p.value, ignore_attr = TRUE)
  }
  expect_equal(lmtest::coefci(fit, vcov. = vcov(fit)), confint(fit))
  expect_equal(lmtest::coefci(fit, df = Inf), confint.default(fit))
})

test_that("the survey weights stand apart, as cobalt reads them", {
  study$survey <- exp(study$score)
  study$age[1] <- NA
  design <- quick_design(data = study, sample_weight = "survey", missing = "drop")
  expect_equal(design$s.weights, study$survey[-1])
  # As cobalt documents it: `s.weights` alone before matching and for the SD, and times `weights` after.
  treated <- design$treat == 1
  score <- design$covs$score
  sd <- sqrt(drop(cov.wt(cbind(score[treated]), design$s.weights[treated])$cov))
  smd <- function(weights) (weighted.mean(score, weights * treated) - weighted.mean(score, weights * !treated)) / sd
  expect_equal(smd(design$s.weights), design$balance$smd_before[2])
  expect_equal(smd(design$weights * design$s.weights), design$balance$smd_after[2])

  in_python <- in_python(data = study, paste(
    "cm.Design.from_formula('treat ~ age + score + region', data, representation='mahalanobis', estimand='att',",
    "sample_weight='survey', missing='drop').weights"
  ))
  expect_equal(weights(design), in_python)
  expect_equal(matched_data(design)$weights, in_python[in_python > 0])
  expect_equal(get.w.causalmatch_design(design) * design$s.weights, in_python[-1])
  expect_equal(matched_pairs(restored(design)), matched_pairs(design))
})
