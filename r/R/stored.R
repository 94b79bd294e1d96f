# Objects hold plain R data. The Python object behind one is only a cache, which is rebuilt from the
# object's `inputs` after readRDS, and is used only if it gives the stored numbers again.

FORMAT <- 2L

# Relative differences below this are put down to another machine's arithmetic.
ROUNDING <- 1e-6

new_stored <- function(record, class, inputs, call, ...) {
  cache <- new.env(parent = emptyenv())
  cache$python <- record$live
  fields <- record[setdiff(names(record), c(".kind", "live"))]
  stored <- list(call = call, inputs = inputs, format = FORMAT, version = package_version_text(), cache = cache)
  structure(c(fields, list(...), stored), class = class)
}

check_format <- function(x) {
  if (x$format > FORMAT) {
    abort("This object was saved by causalmatch ", x$version, ", in a newer format. Update the package.")
  }
}

python_object <- function(x) {
  check_format(x)
  backend()
  cache <- x$cache
  if (is.null(cache$python) || reticulate::py_is_null_xptr(cache$python)) {
    cache$python <- rebuild(x)
  }
  cache$python
}

rebuild <- function(x) {
  inputs <- stored_inputs(x)
  warn_if_misread(x)
  # The warnings were given when the object was made.
  python <- suppressWarnings(classes = "causalmatch_warning", {
    if (inherits(x, "causalmatch_design")) {
      build_design(inputs)
    } else if (inherits(x, "causalmatch_effect")) {
      build_effect(x$design, inputs)
    } else {
      build_anchor(inputs)
    }
  })
  rebuilt <- call_python("identify", target = python)
  if (!agree(rebuilt, x)) {
    abort(
      "This object was made by causalmatch ", x$version, ". Computed again from its inputs by version ",
      package_version_text(), " on this machine, it has other ",
      if (inherits(x, "causalmatch_design")) "matches" else "estimates",
      ". What it stores can still be printed. To go on with the new results, call refit() on it.",
      class = "causalmatch_changed_error"
    )
  }
  python
}

agree <- function(new, old) {
  near <- function(name, margin) {
    identical(is.na(new[[name]]), is.na(old[[name]])) && all(abs(new[[name]] - old[[name]]) <= margin, na.rm = TRUE)
  }
  if (inherits(old, "causalmatch_design")) {
    old$weights <- full_weights(old)
    return(identical(new$rows, old$rows) && near("weights", ROUNDING * old$weights) && near("partner", 1e-3))
  }
  scale <- pmax(abs(old$coefficients), old$std_errors, na.rm = TRUE)
  near("coefficients", ROUNDING * scale) && near("std_errors", ROUNDING * scale)
}

stored_inputs <- function(x) {
  check_format(x)
  if (is.null(x$inputs$options)) {
    abort("This object was made in Python, so R can't compute it again. Make it anew from the data.")
  }
  if (holds_dead_python(x$inputs$options)) {
    abort(
      "An option of this object was a Python object, which saveRDS can't keep, so it can't be computed again. ",
      "Make it anew. Options from representation_spec() and its kin can be saved."
    )
  }
  x$inputs
}

holds_dead_python <- function(x) {
  if (is_python(x)) {
    return(reticulate::py_is_null_xptr(x))
  }
  is.list(x) && !is.data.frame(x) && any(vapply(x, holds_dead_python, TRUE))
}

call_method <- function(x, name, arguments = list(), of_model = FALSE) {
  call_python("method", target = python_object(x), name = name, arguments = arguments, of_model = of_model)
}

# Values of the analysed rows, over all supplied rows.
spread <- function(x, values, fill) replace(rep(fill, x$n_supplied), x$rows, values)
