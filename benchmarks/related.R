# The peers of related.py. Prints the CPU seconds and the log-likelihood.
arguments <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(arguments[1], character.only = TRUE))
rows <- transform(read.csv(arguments[2]), g = factor(g))

if (arguments[1] == "glmmTMB") {
  rows$t <- factor(rows$t)
  job <- function() glmmTMB(cbind(k, n - k) ~ 1 + (1 | g) + ar1(0 + t | g), rows, binomial)
} else {
  pairs <- read.csv(arguments[3])
  touches <- split(c(pairs$b, pairs$a) + 1, factor(c(pairs$a, pairs$b), levels(rows$g)))
  job <- function() {
    formula <- k ~ offset(log(expected)) + s(g, bs = "mrf", xt = list(nb = touches))
    fit <- gam(formula, poisson, rows, method = "REML")
    predict(fit, se.fit = TRUE)
    fit
  }
}
seconds <- system.time(fit <- job())
cat(sprintf("%.3f %.4f\n", seconds[["elapsed"]], logLik(fit)))
