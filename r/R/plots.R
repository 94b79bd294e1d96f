# Plots in base graphics, in the colours of the Python package's.

BLUE <- "#0072B2"
VERMILION <- "#D55E00"
GREY <- "grey45"

plot.causalmatch_design <- function(x, type = c("balance", "overlap"), ..., limit = 30, threshold = 0.1) {
  if (is.factor(x$treat)) {
    plot_levels(x, match.arg(type), limit, threshold, ...)
    return(invisible(x))
  }
  step <- x[["step"]] %||% "matching"
  switch(match.arg(type),
    balance = plot_balance(x$balance[!x$balance$covariate %in% x$mirrored, ], limit, threshold, ..., step = step),
    overlap = plot_overlap(x$overlap$logit, x$treat == 1, full_weights(x), ..., step = step)
  )
  invisible(x)
}

plot.causalmatch_effect <- function(x, ...) {
  plot(x$design, ...)
  invisible(x)
}

# For three or more levels: each covariate's largest difference, or a panel of scores for each level.
plot_levels <- function(x, type, limit, threshold, ...) {
  if (type == "balance") {
    label <- list(xlab = "Largest standardised mean difference between two levels")
    return(do.call(plot_balance, c(list(x$worst, limit, threshold), utils::modifyList(label, list(...)))))
  }
  before <- graphics::par(mfrow = rev(grDevices::n2mfrow(length(x$overlap$panels))), mar = c(4, 4, 4.5, 1))
  on.exit(graphics::par(before))
  for (level in names(x$overlap$panels)) {
    panel <- x$overlap$panels[[level]]
    labels <- utils::modifyList(list(xlab = paste("Estimated log odds of", level)), list(...))
    do.call(plot_level, c(panel, list(level = level), labels))
  }
}

# A level's rows above the line, before and after, and the target population below.
plot_level <- function(logit, own, weights, target, level, ...) {
  edges <- score_edges(logit)
  shares <- cbind(bin_shares(logit, edges, own), bin_shares(logit, edges, weights), -bin_shares(logit, edges, target))
  fills <- grDevices::adjustcolor(c(VERMILION, BLUE), 0.3)
  open_plot(list(xlim = range(edges), ylim = range(shares), yaxt = "n", ylab = "Share (%)"), ...)
  graphics::axis(2, graphics::axTicks(2), abs(graphics::axTicks(2)), las = 1)
  graphics::rect(utils::head(edges, -1), 0, edges[-1], shares[, -2], col = rep(fills, each = nrow(shares)), border = NA)
  graphics::lines(c(edges[1], edges), c(0, shares[, 2], 0), type = "s", col = VERMILION, lwd = 1.5)
  graphics::abline(h = 0)
  graphics::legend(
    "bottom", legend = c(paste0(level, c(", before", ", after")), "Target population"), inset = c(0, 1), xpd = NA,
    bty = "n", cex = 0.9, col = c(fills[1], VERMILION, fills[2]), pch = c(15, NA, 15), pt.cex = 2, lty = c(NA, 1, NA)
  )
}

score_edges <- function(logit) {
  edges <- pretty(logit, min(max(sqrt(length(logit)), 10), 40))
  if (length(edges) < 2) edges + c(-0.5, 0.5) else edges
}

bin_shares <- function(logit, edges, weights) {
  bin <- factor(findInterval(logit, edges, all.inside = TRUE), seq_along(edges[-1]))
  100 * tapply(weights, bin, sum, default = 0) / sum(weights)
}

# An empty plot, with the user's graphical arguments in place of the defaults.
open_plot <- function(defaults, ...) {
  defaults <- c(list(x = NA, type = "n", bty = "l", las = 1), defaults)
  do.call(graphics::plot.default, utils::modifyList(defaults, list(...)))
}

legend_above <- function(labels, ...) {
  graphics::legend("bottom", legend = labels, ..., inset = c(0, 1), xpd = NA, bty = "n", ncol = 2, cex = 0.9)
}

plot_balance <- function(balance, limit, threshold, ..., step = "matching") {
  shown <- utils::head(balance[order(-abs(balance$smd_after)), ], limit)
  shown <- shown[order(abs(shown$smd_before)), ]
  sizes <- abs(cbind(shown$smd_before, shown$smd_after))
  edge <- 1.08 * max(sizes[is.finite(sizes)], threshold, 0.1)
  infinite <- which(rowSums(is.infinite(sizes)) > 0)
  sizes <- pmin(sizes, edge)
  rows <- seq_len(nrow(shown))
  labels <- sub("^(.{15}).{4,}(.{15})$", "\\1...\\2", shown$covariate)

  margins <- graphics::par("mai")
  margins[2] <- min(max(graphics::strwidth(labels, "inches", cex = 0.9)) + 0.4, graphics::par("fin")[1] / 2)
  before <- graphics::par(mai = margins)
  on.exit(graphics::par(before))
  note <- if (nrow(shown) < nrow(balance)) {
    sprintf("The %d of %d covariates least balanced after %s", nrow(shown), nrow(balance), step)
  }
  open_plot(list(
    xlim = c(0, edge), ylim = range(rows) + c(-0.5, 0.5), yaxt = "n", ylab = "", sub = note,
    xlab = "Absolute standardised mean difference"
  ), ...)
  graphics::axis(2, rows, labels, las = 1, tick = FALSE, cex.axis = 0.9, gap.axis = -1)
  graphics::abline(h = rows, col = "grey94")
  graphics::abline(v = threshold, lty = 2, col = GREY)
  graphics::segments(sizes[, 1], rows, sizes[, 2], rows, col = "grey80")
  graphics::points(sizes[, 1], rows, pch = 21, col = GREY, bg = "white")
  graphics::points(sizes[, 2], rows, pch = 19, col = BLUE)
  if (length(infinite)) graphics::text(edge, infinite, expression(infinity), pos = 4, xpd = NA)
  legend_above(paste(c("Before", "After"), step), pch = c(21, 19), col = c(GREY, BLUE))
}

plot_overlap <- function(logit, treated, weights, ..., step) {
  edges <- score_edges(logit)
  shares <- function(weights) bin_shares(logit, edges, weights)
  before <- cbind(shares(treated), -shares(!treated))
  after <- cbind(shares(weights * treated), -shares(weights * !treated))
  colours <- c(VERMILION, BLUE)
  fills <- grDevices::adjustcolor(colours, 0.3)

  open_plot(list(
    xlim = range(edges), ylim = range(before, after), yaxt = "n",
    xlab = "Estimated log odds of treatment", ylab = "Share of the arm (%)"
  ), ...)
  graphics::axis(2, graphics::axTicks(2), abs(graphics::axTicks(2)), las = 1)
  for (arm in 1:2) {
    graphics::rect(utils::head(edges, -1), 0, edges[-1], before[, arm], col = fills[arm], border = NA)
    graphics::lines(c(edges[1], edges), c(0, after[, arm], 0), type = "s", col = colours[arm], lwd = 1.5)
  }
  graphics::abline(h = 0)
  legend_above(
    paste(rep(c("Treated,", "Control,"), each = 2), c("before", "after"), step),
    col = c(rbind(fills, colours)), pch = c(15, NA), pt.cex = 2, lty = c(NA, 1), lwd = 1.5
  )
}

plot.causalmatch_anchor <- function(x, gamma = NULL, alpha = x$alpha, ..., limit = 10) {
  path <- anchor_path(x, gamma, alpha)
  if (ncol(path) != length(coef(x)) + 1) {
    abort("The plot varies one of gamma and alpha at a time. Give the other as one number.")
  }
  path <- path[order(path[[1]]), ]
  slopes <- as.matrix(path[-(1:2)])
  named <- sort(utils::head(order(-apply(abs(slopes), 2, max)), limit))
  colours <- replace(rep("grey80", ncol(slopes)), named, grDevices::hcl.colors(length(named), "Dark 3"))
  labels <- strtrim(colnames(slopes)[named], 25)

  margins <- graphics::par("mai")
  margins[4] <- max(graphics::strwidth(labels, "inches", cex = 0.9)) + 0.9
  before <- graphics::par(mai = margins)
  on.exit(graphics::par(before))
  # The grid runs from 0 to Inf, so its values are evenly spaced.
  steps <- seq_len(nrow(path))
  label <- if (names(path)[1] == "gamma") "gamma (1 is least squares)" else "alpha"
  open_plot(list(xlim = range(steps), ylim = range(slopes, 0), xaxt = "n", xlab = label, ylab = "Coefficient"), ...)
  graphics::axis(1, steps, signif(path[[1]], 3))
  graphics::abline(h = 0, col = GREY)
  for (j in c(setdiff(seq_len(ncol(slopes)), named), named)) {
    graphics::lines(steps, slopes[, j], type = "o", pch = 20, col = colours[j])
  }
  graphics::legend(
    "left", labels, col = colours[named], lty = 1, pch = 20, inset = c(1, 0), xpd = NA, bty = "n", cex = 0.9
  )
  invisible(x)
}
