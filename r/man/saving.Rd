\name{saving}
\alias{saving}
\alias{refit}
\alias{refit.causalmatch_design}
\alias{refit.causalmatch_effect}
\alias{refit.causalmatch_anchor}
\title{Saved designs and fits}
\description{
Designs and fits are lists of plain R data, so \code{\link{saveRDS}} keeps them and later releases open them.
Their summaries, tables, coefficients and matched data need no Python.

After \code{readRDS}, the first call that needs Python, such as \code{predict} or \code{\link{estimate_effect}},
computes the object again from the inputs that it holds. If that gives other matches or estimates than the stored
ones, as it may in another release, the call stops with a \code{causalmatch_changed_error}. \code{refit} accepts
the new results.
}
\usage{
\method{refit}{causalmatch_design}(object, ...)
\method{refit}{causalmatch_effect}(object, ...)
\method{refit}{causalmatch_anchor}(object, ...)
}
\arguments{
\item{object}{A design or a fit.}
\item{...}{Must be empty.}
}
\details{
A saved object holds every column of your data, so share it only with those who may see the data.

An object saved in format 1 is computed again by that format's rules: labelled columns are numbers, missing codes
are data, an \code{integer64} is rounded, and row names break ties. \code{refit} reads it as a new call would.
}
\value{A new object, computed from the stored inputs by the installed release.}
\examples{
if (backend_available()) withAutoprint({
  path <- tempfile(fileext = ".rds")
  saveRDS(causal_match(am ~ qsec + hp, mtcars), path)
  estimate_effect(readRDS(path), "mpg")
})
}
