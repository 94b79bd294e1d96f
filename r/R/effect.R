# Effects estimated on a design.

estimate_effect <- function(design, outcome, ..., estimator = "bias_corrected", cov_type = NULL, cov_kwds = NULL,
                            target = "population") {
  refuse_extra(...)
  check_class(design, "causalmatch_design", "design", "causal_match")
  options <- list(estimator = estimator, cov_type = cov_type, cov_kwds = cov_kwds, target = target)
  inputs <- list(
    outcome = read_outcome(outcome, substitute(outcome), design),
    options = read_options(options, design$inputs$data)
  )
  fit_effect(design, inputs, match.call())
}

# A column's name, or a data frame of the values.
read_outcome <- function(outcome, expression, design) {
  data <- design$inputs$data
  if (is.null(outcome)) {
    abort("outcome is NULL. Pass a column's name, a one-sided formula or a vector.")
  }
  if (is_formula(outcome)) {
    refuse_matched_on(intersect(all.vars(outcome), names(data)), design)
    outcome <- formula_variable(outcome, data)
  }
  if (is_string(outcome)) {
    refuse_matched_on(outcome, design)
    return(if (is.matrix(data[[outcome]])) data[outcome] else outcome)
  }
  if (is.data.frame(outcome) || is.character(outcome) && length(outcome) != design$n_supplied) {
    return(outcome)
  }
  as_variable(outcome, if (is.language(expression)) strtrim(deparse1(expression), 40) else "outcome")
}

# Refuses an outcome that is made of nothing but columns of the design's formula.
refuse_matched_on <- function(columns, design) {
  terms <- design$inputs$model$terms
  if (length(columns) && all(columns %in% all.vars(terms))) {
    role <- if (columns[1] %in% all.vars(terms[[2]])) "the treatment" else "among the design's covariates"
    abort(
      "'", columns[1], "' is ", role, ", so it can't be the outcome. Match on what came before the treatment. ",
      "A formula with a . can leave a column out, as in treat ~ . - y.",
      class = "causalmatch_data_error"
    )
  }
}

build_effect <- function(design, inputs) {
  outcome <- outcome_for_python(inputs, design$inputs$data)
  call_python("effect", design = python_object(design), outcome = outcome, options = inputs$options)
}

fit_effect <- function(design, inputs, call) {
  inputs <- own_inputs(inputs)
  python <- build_effect(design, inputs)
  record <- call_python("record", target = python)
  if (record$nobs < nobs(design)) {
    design <- rematched_design(design, call_python("record", target = call_python("design_of", results = python)))
  }
  new_effect(record, inputs, call, design)
}

# The design without the rows that miss the outcome.
rematched_design <- function(design, record) {
  inputs <- design$inputs
  kept <- design$rows %in% record$rows
  inputs$unobserved <- c(inputs$unobserved, design$rows[!kept])
  new_design(record, inputs, design$call, design$covs[kept, , drop = FALSE])
}

new_effect <- function(record, inputs, call, design) {
  new_stored(record, c("causalmatch_effect", "causalmatch_fit"), inputs, call, design = design)
}

refit.causalmatch_effect <- function(object, ...) {
  refuse_extra(...)
  fit_effect(refit(object$design), stored_inputs(object), object$call)
}

predict.causalmatch_effect <- function(object, newdata, type = c("effect", "outcomes"), ..., blocks = NULL) {
  refuse_extra(...)
  type <- match.arg(type)
  design <- object$design
  if (missing(newdata) || is.null(newdata)) {
    from_data <- !is.null(design$inputs$model) && !is.null(design$inputs$data)
    rows <- if (from_data) analysed_data(design) else design$covs
    blocks <- lapply(design$inputs$blocks, function(x) x[design$rows, , drop = FALSE])
    predicted <- predict(object, rows %||% abort("The covariates aren't in R, so pass newdata."), type, blocks = blocks)
    positions <- match(seq_len(design$n_supplied), design$rows)
    return(if (is.data.frame(predicted)) `rownames<-`(predicted[positions, ], NULL) else predicted[positions])
  }
  rows <- list(exog = new_rows(newdata, design$inputs))
  fitted <- design$inputs$blocks
  if (!setequal(names(read_blocks(blocks)), names(fitted))) {
    known <- if (is.null(fitted)) "it has none" else quoted(names(fitted))
    abort("blocks must hold the new rows of each of the design's blocks: ", known, ".")
  }
  if (!is.null(fitted)) rows$exog <- c(list(table = rows$exog), Map(new_matrix, blocks[names(fitted)], fitted))
  predicted <- call_method(object, paste0("predict_", type), rows)
  if (is.data.frame(predicted)) predicted else unname(predicted)
}

# Format 1 stored no weights but the design's.
weights.causalmatch_effect <- function(object, ...) object$weights %||% weights(object$design)

fitted.causalmatch_effect <- function(object, ...) object$fitted %||% refuse_unmodelled()

residuals.causalmatch_effect <- function(object, ...) object$residuals %||% refuse_unmodelled()

refuse_unmodelled <- function() {
  abort("This fit holds no outcome model. Use a bias-corrected estimator, or refit() a fit that 0.1.0 saved.")
}

glance.causalmatch_effect <- function(x, ...) {
  cbind(
    glance(x$design),
    estimator = x$estimator$name, cov.type = x$cov_type %||% NA_character_, df = min(x$df),
    df.residual = df.residual(x)
  )
}

sensitivity <- function(fit, ..., level = 0.95, method = "auto", strengths = NULL) {
  refuse_extra(...)
  check_class(fit, "causalmatch_effect", "fit", "estimate_effect")
  check_level(level)
  new_report(call_method(fit, "sensitivity", list(alpha = as_alpha(level), method = method, strengths = strengths)))
}

seed_spread <- function(fit, ..., n_seeds = 10, n_bits = NULL) {
  refuse_extra(...)
  check_class(fit, "causalmatch_effect", "fit", "estimate_effect")
  new_report(call_method(fit, "seed_spread", list(n_seeds = n_seeds, n_bits = n_bits)))
}
