need_backend()
for (package in c("bit64", "data.table", "haven", "tibble")) skip_if_not_installed(package)

through_spss <- function(data) {
  path <- withr::local_tempfile(fileext = ".sav")
  haven::write_sav(data, path)
  haven::read_sav(path, user_na = TRUE)
}

difference <- function(design, outcome = "y", ...) numbers(estimate_effect(design, outcome, estimator = "difference", ...))

gaps <- transform(study, age = replace(age, 1:3, NA), y = replace(y, 4:5, NA), site = replace(site, 6, NA))
coded <- through_spss(transform(
  gaps,
  age = haven::labelled_spss(replace(age, 1:3, 999L), c(Refused = 999L), na_values = 999L),
  y = haven::labelled_spss(replace(y, 4:5, c(998, 999)), na_range = c(990, 999)),
  site = haven::labelled_spss(replace(site, 6, -9L), na_values = -9L)
))

test_that("a missing code is missing in every role", {
  expect_error(quick_design(treat ~ age, coded), "'age' (3 rows)", fixed = TRUE)
  expect_error(quick_design(coded["age"], coded$treat), "'age' (3 rows)", fixed = TRUE)
  expect_error(quick_design(treat ~ score, coded, caliper = c(age = 1)), "'age' (3 rows)", fixed = TRUE)
  for (site in list("site", ~site, ~ factor(site), coded$site)) {
    expect_error(quick_design(treat ~ score, coded, exact = site), "(1 row)", fixed = TRUE)
  }
  for (weight in list("age", ~ age / 2, coded$age)) {
    expect_error(quick_design(treat ~ score, coded, sample_weight = weight), "(3 rows)", fixed = TRUE)
  }
  design <- quick_design(treat ~ score, coded)
  for (outcome in list("y", ~y, ~ y - score, ~ y > 5, coded$y, coded["y"])) {
    expect_error(difference(design, outcome), "(2 rows)", fixed = TRUE)
  }
  expect_error(difference(design, "income", cov_type = "cluster", cov_kwds = list(groups = "site")), "Missing")
})

test_that("missing codes give the results of NA, inside terms too", {
  for (formula in c(treat ~ age + score, treat ~ log(age) + I(age^2), treat ~ poly(age, 2), treat ~ scale(age))) {
    results <- lapply(list(coded, gaps), function(data) difference(quick_design(formula, data, missing = "drop")))
    expect_equal(results[[1]], results[[2]])
  }
  anchored <- anchor_regression(y ~ age, coded, ~sex, gamma = 1, missing = "drop")
  expect_equal(coef(anchored), coef(lm(y ~ age, gaps)))
  expect_error(predict(anchored, coded[1:4, ]), "Missing")
})

test_that("missing codes are missing in variables from outside the data", {
  years <- coded$age
  result <- coded$y
  expected <- difference(quick_design(treat ~ log(age), gaps, missing = "drop"), ~ y - score)
  for (formula in c(treat ~ log(years), treat ~ log(coded$age))) {
    design <- quick_design(formula, study, missing = "drop")
    expect_equal(difference(design, ~ result - score), expected)
    expect_identical(environment(formula(design)), environment(formula))
  }
})

test_that("any class may say what is missing", {
  .S3method("is.na", "negative_is_missing", function(x) unclass(x) < 0)
  study$age <- structure(replace(study$age, 7, -1), class = "negative_is_missing")
  expect_identical(quick_design(data = study, missing = "drop")$rows, seq_len(nrow(study))[-7])
})

labelled <- through_spss(transform(
  study,
  region = haven::labelled_spss(as.double(region), c(west = 1, north = 2, east = 3, Refused = 9), na_values = 9),
  treat = haven::labelled(treat, c(control = 0L, drug = 1L)),
  urban = haven::labelled(as.double(urban), c(No = 0, Yes = 1)),
  age = haven::labelled(age, c("60 or older" = 60L))
))

test_that("a column is a factor if all its values have labels, and else a number", {
  fit <- quick_effect(quick_design(data = labelled))
  expected <- quick_effect()
  expect_equal(numbers(fit), numbers(expected))
  expect_equal(tidy(fit$design), tidy(expected$design))
  expect_equal(fit$design$covs, expected$design$covs, ignore_attr = "format.spss")
  expect_s3_class(matched_data(fit)$region, "haven_labelled")
  expect_equal(weights(quick_design(labelled[c("age", "score", "region")], labelled$treat)), weights(expected))

  oldest <- which(study$age == 60)
  for (rows in list(labelled, study, haven::zap_labels(labelled))) {
    expect_equal(predict(fit, rows[oldest, ]), predict(expected)[oldest])
    expect_equal(predict(expected, labelled[oldest, ]), predict(expected)[oldest])
  }
})

test_that("labelled anchors and regressors are factors", {
  expected <- coef(anchor_regression(y ~ age, study, ~region, gamma = 3))
  for (anchors in list(~region, "region", labelled$region)) {
    expect_equal(coef(anchor_regression(y ~ age, labelled, anchors, gamma = 3)), expected)
  }
  expect_equal(coef(anchor_regression(y ~ region, labelled, ~sex, gamma = 1)), coef(lm(y ~ region, study)))
})

test_that("labelled codes stay numbers where only numbers make sense", {
  design <- quick_design()
  expect_equal(weights(quick_design(data = labelled, treated = "drug")), weights(design))
  expect_equal(quick_design(data = labelled, treated = "control")$treat, 1 - study$treat)
  for (outcome in list("urban", ~urban, labelled$urban)) {
    expect_equal(difference(quick_design(data = labelled), outcome), difference(design, "urban"))
  }
  numbered <- transform(study, region = as.double(region))
  same <- function(...) expect_equal(weights(quick_design(..., data = labelled)), weights(quick_design(..., data = numbered)))
  same(treat ~ score + as.numeric(region) + I(region >= 2))
  same(treat ~ score + region, caliper = c(region = 1), caliper_units = "raw")
  same(treat ~ score, sample_weight = "region")
})

test_that("two codes with one label stay two levels", {
  labelled$region <- haven::labelled(as.double(study$region), c(other = 1, other = 2, east = 3))
  expect_equal(weights(quick_design(data = labelled)), weights(quick_design()))
})

test_that("integer64 is exact as a label, and a number as an amount", {
  expected <- quick_design(exact = "site")
  for (start in c("9007199254740992", "-9223372036854775000", "-100")) {
    big <- transform(study, site = bit64::as.integer64(start) + site)
    for (site in list("site", big$site, big["site"])) {
      expect_equal(weights(quick_design(data = big, exact = site)), weights(expected))
    }
  }
  big <- transform(study, site = bit64::as.integer64("9007199254740992") + site, age = bit64::as.integer64(age))
  clustered <- function(data) difference(quick_design(data = data), cov_type = "cluster", cov_kwds = list(groups = ~site))
  expect_equal(clustered(big), clustered(study))
  formula <- y ~ poly(age, 2) + I(0.5 * age * score)
  expect_equal(coef(anchor_regression(formula, big, ~sex, gamma = 1)), coef(lm(formula, study)))
  big$site[2] <- NA
  expect_error(quick_design(data = big, exact = "site"), "'site' (1 row)", fixed = TRUE)
})

test_that("saved columns keep their meaning in a session that hasn't loaded their packages", {
  coded$id <- bit64::as.integer64("9007199254740992") + study$survey
  design <- quick_design(treat ~ age, coded, exact = "id", missing = "drop")
  path <- withr::local_tempfile()
  saveRDS(design, path)
  output <- in_new_session(bquote(cat(coef(estimate_effect(readRDS(.(path)), "y", estimator = "difference")))))
  expect_equal(as.double(output), difference(design)[1], tolerance = 1e-6)
})

test_that("changes in place don't reach a design or a fit", {
  for (container in c(data.table::as.data.table, data.table::copy)) {
    table <- container(study)
    designs <- list(quick_design(data = table, exact = table$sex), quick_design(table[, c("age", "score")], table$treat))
    fit <- quick_effect(designs[[1]], table$y)
    anchored <- anchor_regression(y ~ age, table, table$region, gamma = 2)
    read <- function() restored(list(lapply(designs, matched_data), designs[[1]]$covs, coef(refit(fit)), coef(refit(anchored))))
    before <- read()
    data.table::setkeyv(data.table::setDT(table), "income")
    data.table::set(table, 1:9, "age", 0L)
    data.table::setnames(table, "score", "renamed")
    expect_equal(read(), before)
  }
})

test_that("row names change nothing", {
  shuffled <- study[order(study$income), ]
  result <- function(data) {
    designs <- list(
      quick_design(treat ~ region, data, replace = FALSE), quick_design(data["region"], data$treat, replace = FALSE),
      quick_design(data = data, exact = ~ I(age > 40), sample_weight = ~ survey / 2)
    )
    lapply(designs, difference, data$y, cov_type = "cluster", cov_kwds = list(groups = data["site"]))
  }
  expected <- result(tibble::as_tibble(shuffled))
  expect_equal(result(shuffled), expected)
  expect_equal(result(`rownames<-`(shuffled, paste0("person", rownames(shuffled)))), expected)
})

test_that("a new row's time span is read in the fitted units", {
  study$wait <- as.difftime(study$age, units = "days")
  anchored <- anchor_regression(y ~ wait, study, ~sex, gamma = 1)
  expected <- predict(lm(y ~ age, study), data.frame(age = 28))
  expect_equal(predict(anchored, data.frame(wait = as.difftime(4, units = "weeks"))), unname(expected))
})

test_that("a caliper on dates counts days", {
  study$day <- (study$age * 37 + study$site * 101) %% 365
  matched <- function(data, ...) matched_pairs(suppressWarnings(quick_design(data = data, ...)))
  expected <- matched(study, caliper = c(day = 30), caliper_units = "raw")
  expect_lte(max(abs(study$day[expected$unit] - study$day[expected$match])), 30)
  dates <- as.Date("2021-01-01") + study$day
  weeks <- list(day = as.difftime(30 / 7, units = "weeks"))
  for (column in list(dates, data.table::as.IDate(dates), as.POSIXct(dates), as.POSIXlt(dates))) {
    study$day <- column
    expect_equal(matched(study, caliper = c(day = 30), caliper_units = "raw"), expected)
    expect_equal(matched(study, caliper = weeks), expected)
  }
  study$day <- dates - dates[1]
  expect_equal(matched(study, caliper = weeks, caliper_units = "raw"), expected)
})
