need_backend()

test_that("blocks give Python's weights, survive saving, and predict new rows", {
  skip_if_not_installed("Matrix")
  counts <- with_seed(1, matrix(rpois(nrow(study) * 30, 0.3), nrow(study), dimnames = list(NULL, paste0("w", 1:30))))
  blocks <- list(text = Matrix::Matrix(counts, sparse = TRUE))
  design <- causal_match(treat ~ age + score, study, blocks = blocks, block_weights = c(text = 0.5), estimand = "att")
  table <- as.matrix(study[c("age", "score")])
  expected <- reticulate::import("causalmatch", convert = FALSE)$Design(
    list(table = table, text = counts), as.array(as.integer(study$treat)), estimand = "att", block_weights = list(text = 0.5)
  )$weights$tolist()
  expect_equal(unname(weights(design)), unlist(reticulate::py_to_r(expected)), tolerance = 1e-6)
  by_columns <- causal_match(study[c("age", "score")], study$treat, blocks = blocks, block_weights = c(text = 0.5), estimand = "att")
  expect_equal(unname(weights(by_columns)), unname(weights(design)), tolerance = 1e-6)
  expect_identical(design$balance$covariate, c("age", "score", "text"))
  expect_output(print(summary(design)), "energy test")
  withr::with_pdf(NULL, expect_no_error(plot(design)))

  fit <- estimate_effect(unserialize(serialize(design, NULL)), "y", estimator = "difference")
  expect_equal(predict(fit, study[1:3, ], blocks = list(text = counts[1:3, 30:1])), predict(fit)[1:3])
  expect_error(predict(fit, study[1:3, ]), "each of the design's blocks: 'text'")
  expect_error(causal_match(treat ~ age, study, blocks = list(text = counts[-1, ])), "same number of rows")
  expect_error(causal_match(treat ~ age, study, blocks = counts), "named list")
})
