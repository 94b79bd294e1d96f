need_backend()

model <- treat ~ age + score + region
design_by <- function(method, ..., estimand = "att") {
  suppressWarnings(causal_match(model, study, method = method, estimand = estimand, ...))
}

test_that("subclasses and coarsened cells have MatchIt's weights", {
  skip_if_not_installed("MatchIt")
  theirs <- MatchIt::matchit(model, study, method = "subclass", subclass = 4)
  ours <- design_by(method_spec("subclass", n_classes = 4))
  expect_equal(weights(ours), unname(theirs$weights))
  expect_equal(matched_data(ours)$distance, unname(theirs$distance), tolerance = 1e-6)
  expect_equal(as.integer(matched_data(ours)$subclass), as.integer(theirs$subclass))

  cuts <- list(age = c(30, 50), score = "q3")
  theirs <- MatchIt::matchit(model, study, method = "cem", cutpoints = cuts)
  expect_equal(weights(design_by(method_spec("cem", cutpoints = cuts))), unname(theirs$weights))
  expect_error(causal_match(model, study, method = "cem", cutpoints = cuts), 'method_spec("cem"', fixed = TRUE)
})

test_that("the propensity score and its coefficients are glm's", {
  study$region <- as.character(study$region)
  probit <- glm(model, quasibinomial("probit"), study, weights = survey, control = list(epsilon = 1e-12))
  design <- causal_match(model, study, method = "ipw", estimand = "ATO", sample_weight = "survey",
                         representation = representation_spec("propensity", link = "probit"))
  expect_equal(design$distance, unname(fitted(probit)), tolerance = 1e-6)
  slopes <- design$distance_coefficients
  expect_equal(unname(slopes[abs(slopes) > 0]), unname(coef(probit)), tolerance = 1e-5)
  expect_named(coef(quick_effect(design)), "ATO")
})

test_that("the score is in the matched data only where it was used, or is asked for", {
  design <- quick_design()
  expect_equal(design$distance, unname(fitted(glm(model, binomial, study))), tolerance = 1e-6)
  expect_null(matched_data(design)$distance)
  expect_equal(matched_data(design, distance = "ps")$ps, design$distance[design$weights > 0])
  far <- causal_match(model, transform(study, distance = 1), method = "ipw")
  expect_equal(unique(matched_data(far)$distance), 1)
})

test_that("trimming keeps the scores between its limits", {
  design <- design_by("entropy", trim = c(0.25, 0.5))
  expect_equal(design$weights > 0, design$distance >= 0.25 & design$distance <= 0.5)
  expect_error(design_by("ipw", discard = "both"), "Did you mean 'trim'")
})

test_that("every method survives saving, and plots", {
  withr::local_pdf(NULL)
  methods <- list(method_spec("full", max_controls = 4), "subclass", "cem", method_spec("cardinality", ratio = NULL), "entropy", "ipw")
  for (method in methods) {
    design <- design_by(method)
    effect <- function(design) numbers(estimate_effect(design, "y", estimator = "difference"))
    expect_equal(effect(restored(design)), effect(design))
    expect_no_error(plot(design, "overlap"))
  }
})
