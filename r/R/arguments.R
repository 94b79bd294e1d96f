# Checks on the shape of arguments. Python checks their values.

`%||%` <- function(value, fallback) if (is.null(value)) fallback else value

is_string <- function(x) is.character(x) && length(x) == 1 && !is.na(x)

is_formula <- function(x) inherits(x, "formula")

is_python <- function(x) inherits(x, "python.builtin.object")

is_plain_list <- function(x) is.list(x) && (!is.object(x) || inherits(x, "causalmatch_spec"))

is_sparse <- function(x) isS4(x) && methods::is(x, "sparseMatrix")

quoted <- function(values) toString(sprintf("'%s'", values), width = 200)

# What R's other packages call our options.
FAMILIAR_NAMES <- c(
  seed = "rng", ratio = "n_neighbors", M = "n_neighbors", distance = "representation", na.action = "missing",
  weights = "sample_weight", s.weights = "sample_weight", lambda = "alpha", vcov = "cov_type",
  data = "newdata", conf.level = "level", alpha = "level", unit.id = "unit", id = "unit", focal = "treated",
  discard = "trim", std.caliper = "caliper_units"
)

# Their arguments that are settings of a method or a representation here.
FAMILIAR_SETTINGS <- c(
  subclass = 'method = method_spec("subclass", n_classes = 6)',
  cutpoints = 'method = method_spec("cem", cutpoints = list(age = c(30, 50)))',
  min.controls = 'method = method_spec("full", min_controls = 1/2)',
  max.controls = 'method = method_spec("full", max_controls = 5)',
  tols = 'method = method_spec("cardinality", tolerance = 0.05)',
  moments = 'method = method_spec("entropy", moments = 2)',
  link = 'representation = representation_spec("propensity", link = "probit")'
)

# Refuses whatever fell into the `...` of the calling function.
refuse_extra <- function(...) {
  if (...length() == 0) {
    return(invisible())
  }
  known <- setdiff(names(formals(sys.function(sys.parent()))), "...")
  name <- c(...names(), "")[1]
  if (is.na(name) || !nzchar(name)) {
    abort("Options must be given by name. The arguments are ", toString(known), ".")
  }
  if ("representation" %in% known && name %in% names(FAMILIAR_SETTINGS)) {
    abort("Unknown argument '", name, "'. Write it as in ", FAMILIAR_SETTINGS[[name]], ".")
  }
  close <- c(intersect(FAMILIAR_NAMES[name], known), known[utils::adist(name, known) <= nchar(name) %/% 3])
  if (length(close)) {
    abort("Unknown argument '", name, "'. Did you mean '", close[1], "'?")
  }
  abort("Unknown argument '", name, "'. The arguments are ", toString(known), ".")
}

check_named <- function(values, what) {
  if (length(values) && (is.null(names(values)) || !all(nzchar(names(values))) || anyDuplicated(names(values)))) {
    abort("Each of ", what, " needs a name of its own.")
  }
  values
}

check_class <- function(x, class, argument, maker) {
  if (!inherits(x, class)) {
    abort(argument, " must come from ", maker, "(); got an object of class '", class(x)[1], "'.")
  }
}

check_level <- function(level) {
  if (!is.numeric(level) || length(level) != 1 || !isTRUE(level > 0 && level < 1)) {
    abort("level must be between 0 and 1, such as 0.95; got ", deparse1(level), ".")
  }
}

# What to dispatch on. Through a pipe the data come first, and the formula is named or comes next.
dispatched <- function(x, ...) {
  names <- ...names() %||% character(...length())
  second <- which(is.na(names) | !nzchar(names))[1]
  if ("formula" %in% names || !is.na(second) && is_formula(...elt(second)) && length(...elt(second)) == 3) ~. else x
}

# The formula, the data and the call, whichever of the first two came first.
formula_arguments <- function(formula, data, call) {
  if (!is_formula(formula) && is_formula(data)) {
    call[c("formula", "data")] <- as.list(call)[c("data", "formula")]
    return(formula_arguments(data, formula, call))
  }
  list(formula = formula, data = as_data(data), call = call)
}

# Options as plain data: mappings become lists, and one-sided formulas become column names or values.
read_options <- function(options, data) {
  if (!is.null(names(options[["caliper"]]))) {
    options$caliper <- check_named(as.list(options$caliper), "the calipers")
  }
  if (!is.null(options$block_weights)) {
    options$block_weights <- check_named(as.list(options$block_weights), "the block weights")
  }
  if (!is.null(options$cov_kwds)) {
    options$cov_kwds <- check_named(as.list(options$cov_kwds), "the entries of cov_kwds")
  }
  if (is_formula(options$sample_weight)) {
    options$sample_weight <- formula_variable(options$sample_weight, data)
  }
  if (is_formula(options$representation)) {
    scores <- formula_values(options$representation, data)
    options$representation <- if (is.character(scores)) plain_frame(data)[scores] else scores
  }
  if (is.data.frame(options$representation)) {
    options$representation <- as.matrix(as_doubles(without_labels(options$representation)))
  }
  for (part in intersect(names(options), c("representation", "method", "estimator"))) {
    if (class(options[[part]])[1] %in% c("list", "function")) {
      abort(part, " can't be a ", class(options[[part]]), ". See ?", part, "_spec and ?r_representation.")
    }
  }
  resolve <- function(value) {
    if (is_formula(value)) {
      return(formula_values(value, data))
    }
    if (is_plain_list(value)) value[] <- lapply(value, resolve)
    value
  }
  resolve(options)
}
