# What a vector holds, which is for its class to say: its storage may be codes, or the bits of something else.

# After readRDS, a vector can be in a session that hasn't loaded its methods.
CLASS_PACKAGES <- c(haven_labelled = "haven", integer64 = "bit64")

load_methods <- function(x) {
  for (package in CLASS_PACKAGES[names(CLASS_PACKAGES) %in% class(x)]) requireNamespace(package, quietly = TRUE)
}

is_labelled <- function(x) inherits(x, "haven_labelled")

is_vector <- function(x) typeof(x) %in% c("logical", "integer", "double", "character") || inherits(x, "POSIXlt")

# Changes a vector, or each one in a list or a data frame.
each_vector <- function(x, change, classes = "ANY") rapply(list(x), change, classes, how = "replace")[[1]]

# Where is.na() finds a value that is stored as something else, such as SPSS's 999.
is_missing_code <- function(x) {
  if (!is.object(x) || !is.atomic(x) || isS4(x) || !is.null(dim(x))) {
    return(FALSE)
  }
  load_methods(x)
  is.na(x) & !is.na(unclass(x))
}

with_na <- function(x) {
  # This also drops the declaration, under which haven can't compare a vector that has NA.
  if (inherits(x, "haven_labelled_spss")) x <- haven::zap_missing(x)
  if (any(coded <- is_missing_code(x))) x[coded] <- NA
  x
}

# For a role that only numbers can play, such as the outcome's.
without_labels <- function(x) each_vector(x, function(values) as.vector(unclass(with_na(values))), "haven_labelled")

as_doubles <- function(x) {
  convert <- function(values) {
    load_methods(values)
    structure(suppressWarnings(as.double(values)), dim = dim(values), dimnames = dimnames(values))
  }
  each_vector(x, convert, "integer64")
}

# A factor if every value has a label. Otherwise the labels are notes on an amount, as "90 or older" is.
read_labelled <- function(x) {
  codes <- without_labels(x)
  present <- sort(unique(codes))
  levels <- label_of(present, attr(x, "labels", exact = TRUE))
  if (length(levels) && !anyNA(levels)) factor(match(codes, present), labels = levels) else codes
}

# Two codes with one label stay two levels.
label_of <- function(codes, labels) make.unique(as.character(names(labels)))[match(codes, labels, incomparables = NA)]

# The data as a formula's functions must get them. Most would take a missing code, or the bits of an integer64, for a
# number. An integer64 of more digits than R writes for a double is an identifier, and stays exact.
for_formula <- function(data) {
  each_vector(data, function(x) {
    x <- with_na(x)
    if (inherits(x, "integer64") && all(abs(as_doubles(x)) < 1e15, na.rm = TRUE)) as_doubles(x) else x
  })
}

# The same for the variables that a formula finds outside the data. Only those that it uses are read.
formula_scope <- function(formula) {
  outer <- environment(formula) %||% globalenv()
  scope <- new.env(parent = outer)
  lapply(Filter(function(name) exists(name, outer), all.vars(formula)), function(name) {
    delayedAssign(name, for_formula(get(name, outer)), assign.env = scope)
  })
  scope
}

# A column of new rows in the type that it had in the fit, so that it crosses to Python as that did.
conform_column <- function(x, fitted) {
  labels <- attr(if (is_labelled(x)) x else fitted, "labels", exact = TRUE)
  if (is_labelled(fitted)) fitted <- read_labelled(fitted)
  x <- without_labels(x)
  if (is.factor(fitted) && !identical(levels(x), levels(fitted))) {
    named <- label_of(x, labels)
    values <- ifelse(!is.na(named) & named %in% levels(fitted), named, as.character(x))
    factor(values, union(levels(fitted), values[!is.na(values)]), exclude = NULL)
  } else if (is.character(fitted)) {
    as.character(x)
  } else if (inherits(fitted, "difftime") && inherits(x, "difftime")) {
    as.double(x, units = units(fitted))
  } else {
    x
  }
}
