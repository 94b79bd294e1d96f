\name{estimate_effect}
\alias{estimate_effect}
\alias{predict.causalmatch_effect}
\title{Estimate an effect on a matched design}
\description{Estimates the design's estimand for one outcome, with a standard error.}
\usage{
estimate_effect(design, outcome, ..., estimator = "bias_corrected", cov_type = NULL,
  cov_kwds = NULL, target = "population")

\method{predict}{causalmatch_effect}(object, newdata, type = c("effect", "outcomes"), ..., blocks = NULL)
}
\arguments{
\item{design}{A design from \code{\link{causal_match}}.}
\item{outcome}{A column name, a one-sided formula such as \code{~ log(y)} or \code{~ after - before},
  or a numeric or logical vector. For a
  survival outcome, fit a Cox model to \code{\link{matched_data}}.}
\item{...}{Must be empty.}
\item{estimator}{\code{"bias_corrected"}, \code{"difference"}, a plugin's name or an \code{\link{estimator_spec}}.}
\item{cov_type}{\code{"abadie-imbens"}, \code{"influence"}, \code{"cluster"} or \code{"bootstrap"}. By default
  \code{"influence"} for a bias-corrected estimate, \code{"abadie-imbens"} for \code{"difference"}, and
  \code{"cluster"} on the matched sets without replacement.}
\item{cov_kwds}{A list of \code{n_neighbors} (Abadie-Imbens), \code{groups} (cluster and bootstrap: a column name,
  a one-sided formula or labels) and \code{reps} (bootstrap).}
\item{target}{What the interval is for: the effect in the \code{"population"} that the rows were drawn from, or the
  mean expected effect in this \code{"sample"}, given its covariates.}
\item{object}{A fit from \code{estimate_effect}.}
\item{newdata}{Covariates in the form of the fitted ones. By default, the fitted rows.}
\item{blocks}{For a design with blocks, the same rows of each as \code{newdata} holds.}
\item{type}{\code{"effect"} gives each row's expected effect, and \code{"outcomes"} a data frame of its expected
  outcomes as \code{control} and as \code{treated}.}
}
\details{
Under the design's \code{missing = "drop"}, rows that miss the outcome are dropped and the rest are matched again.
}
\value{
A list of class \code{causalmatch_effect}, with the \link{fit-methods}. \code{plot} is that of its design.
\code{weights} gives the weights behind the estimate, which are the design's unless the summary says otherwise.
With an outcome model, \code{fitted} gives each supplied row's out-of-sample predictions as \code{control} and
\code{treated}, and \code{residuals} its error in its own arm.
\item{balance}{The balance table under those weights.}
\item{design}{The design that was used.}
\item{ite}{The effect on each supplied row, and \code{NA} for rows outside the estimand.}
\item{outcome_means}{The mean outcome without and with treatment.}
\item{effect_measures}{For a 0/1 outcome, the risk difference, risk ratio and odds ratio, with 95\% intervals.}
\item{pairwise}{With three or more levels, the contrast of every pair. \code{coef} then sets each level against the
  reference, \code{vcov} is their joint covariance, and predictions and means are by level.}
}
\seealso{\code{\link{sensitivity}}}
\examples{
if (backend_available()) withAutoprint({
  design <- causal_match(am ~ qsec + hp, mtcars, estimand = "att")
  fit <- estimate_effect(design, "mpg")
  summary(fit)
  predict(fit, data.frame(qsec = 18, hp = 120))

  estimate_effect(design, ~ log(mpg), estimator = "difference", cov_type = "bootstrap")
})
}
