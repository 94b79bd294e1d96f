need_backend()

gaps <- transform(study, y = replace(y, 5, NA))
fit <- quick_effect(causal_match(treat ~ poly(age, 2) + region + score, gaps, missing = "drop", rng = 4))
anchored <- anchor_regression(y ~ age + sex, study, ~region, gamma = 2)
path <- withr::local_tempfile(fileext = ".rds")
saveRDS(list(fit = fit, anchored = anchored, study = study), path)

test_that("saved objects print and plot without Python", {
  output <- in_new_session(variables = c(RETICULATE_PYTHON = "/no/such/python"), bquote({
    saved <- readRDS(.(path))
    pdf(NULL)
    for (object in with(saved, list(fit, fit$design, anchored))) print(list(object, summary(object), tidy(object), glance(object)))
    plot(saved$fit)
    plot(saved$fit, "overlap")
    cat("Rows", nrow(matched_data(saved$fit)), "limits", length(confint(saved$fit, level = 0.9)), "Python", reticulate::py_available())
  }))
  expect_match(output, format(summary(fit)), fixed = TRUE)
  expect_match(output, format(summary(anchored)), fixed = TRUE)
  expect_match(output, paste("Rows", sum(weights(fit) > 0), "limits 2 Python FALSE"))
})

test_that("saved objects predict and estimate after a restart", {
  again <- function(fit, anchored, study) {
    effect <- estimate_effect(fit$design, "income", estimator = "difference")
    c(predict(fit, study[1:3, ]), predict(anchored, study[1:3, ]), coef(effect), vcov(effect))
  }
  result <- withr::local_tempfile()
  expect_identical(in_new_session(bquote(saveRDS(do.call(.(again), readRDS(.(path))), .(result)))), "")
  expect_equal(readRDS(result), again(fit, anchored, study))
})

test_that("a rebuilt object that differs from the stored one is refused until it is refitted", {
  moved <- restored(fit)
  moved$design$inputs$options$rng <- 5
  expect_error(predict(moved, study), "other matches", class = "causalmatch_changed_error")
  expect_length(predict(refit(moved), study), nrow(study))

  moved <- restored(fit)
  moved$inputs$options$estimator <- "difference"
  expect_error(predict(moved, study), "other estimates", class = "causalmatch_changed_error")

  moved <- restored(anchored)
  moved$inputs$options$gamma <- 3
  expect_error(predict(moved, study), class = "causalmatch_changed_error")
  expect_identical(refit(moved)$gamma, 3)
})

test_that("other pairs with the same weights are noticed", {
  design <- restored(quick_design(replace = FALSE))
  treated <- which(design$treat == 1)[1:2]
  design$partner[treated] <- design$partner[rev(treated)]
  expect_error(matched_pairs(design), class = "causalmatch_changed_error")
})

test_that("a Python object serves as an option until it is saved", {
  design <- causal_match(treat ~ age + score, study, representation = reticulate::import("causalmatch")$Mahalanobis())
  expect_identical(design$representation$name, "mahalanobis")
  expect_error(quick_effect(restored(design)), "saveRDS can't keep")
})

test_that("a newer format is refused", {
  fit$format <- FORMAT + 1L
  expect_error(summary(fit), "newer format")
})

test_that("objects saved in format 1 still open", {
  # Never write this file again: it stands for what users have on their disks.
  saved <- readRDS(test_path("format-1.rds"))
  for (object in list(saved$fit, saved$fit$design, saved$anchored)) {
    expect_output(print(object), "Observations")
    expect_output(print(summary(object)), "Observations")
    expect_s3_class(tidy(object), "data.frame")
    expect_equal(tidy(refit(object))[1:2], tidy(object)[1:2])
  }
  expect_identical(dim(matched_data(saved$fit)), c(sum(weights(saved$fit) > 0), 13L))
})

test_that("format 1 keeps its matches on a column with a far value", {
  # Written by 0.1.0. Never write it again.
  saved <- readRDS(test_path("format-1-far-values.rds"))
  for (design in saved) {
    plain <- coef(lm(y ~ treat, design$inputs$data, weights = weights(design)))[["treat"]]
    expect_equal(coef(estimate_effect(design, "y", estimator = "difference"))[[1]], plain)
  }
  expect_false(isTRUE(all.equal(weights(refit(saved$default)), weights(saved$default))))
})

test_that("format 1 keeps its weights and its matches, however its data are read today", {
  for (package in c("bit64", "haven", "tibble")) skip_if_not_installed(package)
  # Written by 0.1.0, with that release's own weights, pairs and predictions. Never write it again.
  saved <- readRDS(test_path("format-1-classes.rds"))
  for (name in names(saved$fits)) {
    old <- saved$fits[[name]]
    expect_identical(weights(old), saved$weights[[name]])
    expect_warning(pairs <- matched_pairs(old), if (name %in% c("coded", "big")) "misread '(age|id)'" else NA)
    expect_equal(pairs, saved$pairs[[name]])
    expect_equal(numbers(estimate_effect(old$design, "y", estimator = "difference")), numbers(old))
    expect_equal(mean(suppressWarnings(confint(old, level = 0.5))), coef(old)[[1]])
  }
  expect_identical(matched_data(saved$fits$survey), saved$matched)
  expect_equal(weights(refit(saved$fits$survey)), saved$weights$survey)
  expect_equal(predict(saved$anchored, saved$anchored$inputs$data[1:3, ]), saved$predicted)

  # What is asked of an old design now, and refit(), follow today's rules.
  expect_error(estimate_effect(saved$fits$labelled$design, "later"), "'later' (1 row)", fixed = TRUE)
  expect_identical(refit(saved$fits$coded)$design$rows, 3:60)
  expect_s3_class(refit(saved$fits$labelled$design)$covs$region, "factor")
  pairs <- matched_pairs(refit(saved$fits$big))
  id <- saved$fits$big$design$inputs$data$id
  expect_true(all(id[pairs$unit] == id[pairs$match]))
})
