# The R ends of to_r() and from_r() in causalmatch.rbridge.

deposit_for_python <- function(x) {
  if (inherits(x, c("causalmatch_design", "causalmatch_fit"))) {
    x <- python_object(x)
  } else if (is.atomic(x) && !is.null(x) && !is.matrix(x)) {
    x <- wired(column_wire(x))
  } else if (is.matrix(x) && !is.null(colnames(x))) {
    x <- as.data.frame(x)
  }
  call_python("deposit", value = with_row_labels(x))
}

collect_from_python <- function() {
  parcel <- call_python("collect")
  record <- parcel$value
  design <- function(record) {
    # Rows that Python dropped come back as NA, so that row numbers mean what they do in any design.
    data <- parcel$supplied$data[match(seq_len(record$n_supplied), record$rows), , drop = FALSE]
    new_design(record, list(data = data), NULL, parcel$supplied$covs)
  }
  kind <- if (is.list(record)) record[[".kind"]]
  switch(kind %||% "data",
    design = design(record),
    effect = new_effect(record, list(), NULL, design(parcel$design)),
    anchor = new_anchor(record, list(), NULL),
    report = new_report(record),
    data = record
  )
}
