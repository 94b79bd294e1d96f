# Representations, methods, estimators and models with settings, as plain lists that outlive a Python session.

new_spec <- function(part, name, settings) {
  if (!is_string(name)) {
    abort("The first argument must be a name, as one string; got ", deparse1(name), ".")
  }
  spec <- list(.part = part, name = name, settings = check_named(settings, "the settings"))
  structure(spec, class = "causalmatch_spec")
}

representation_spec <- function(.name, ...) new_spec("representation", .name, list(...))

method_spec <- function(.name, ...) new_spec("method", .name, list(...))

estimator_spec <- function(.name, ...) new_spec("estimator", .name, list(...))

sklearn_spec <- function(.name, ...) new_spec("sklearn", .name, list(...))

r_representation <- function(fit, transform = stats::predict, ..., metric = "euclidean") {
  refuse_extra(...)
  if (!is.function(fit) || !is.function(transform)) {
    abort("fit must be a function(x, treat), and transform a function(model, x).")
  }
  structure(list(.part = "functions", fit = fit, transform = transform, metric = metric), class = "causalmatch_spec")
}

spec_for_python <- function(spec) {
  if (spec$.part != "functions") {
    return(unclass(spec))
  }
  # The fitted model stays in R, inside the function that transforms.
  fit <- callback(function(x, names, treat, seed) {
    model <- with_seed(seed, spec$fit(`colnames<-`(x, names), treat))
    callback(function(x) as.matrix(spec$transform(model, `colnames<-`(x, names))))
  })
  list(.part = "functions", fit = fit, metric = spec$metric)
}

# A function for Python to call. Its conditions go back as values, so that none unwinds through Python.
callback <- function(action) {
  function(arguments) {
    warnings <- character()
    reply <- withCallingHandlers(
      tryCatch(
        list(value = wired(to_wire(do.call(action, from_wire(arguments)))), error = NULL),
        error = function(error) list(value = NULL, error = conditionMessage(error))
      ),
      warning = function(warning) {
        warnings <<- union(warnings, conditionMessage(warning))
        tryInvokeRestart("muffleWarning")
      }
    )
    to_wire(c(reply, list(warnings = name_list(warnings))))
  }
}

# Evaluates `code` under a seed, and leaves the user's random numbers where they were.
with_seed <- function(seed, code) {
  if (is.null(globalenv()$.Random.seed)) set.seed(NULL)
  before <- mget(".Random.seed", globalenv())
  on.exit({
    list2env(before, globalenv())
    # An empty draw loads the state into the generator, from which reticulate writes it back when it returns.
    sample.int(1, 0)
  })
  set.seed(seed, kind = "Mersenne-Twister", normal.kind = "Inversion", sample.kind = "Rejection")
  code
}
