# Rscript peers.R TASK CSV FORMULA prints the seconds that R takes, and the log-likelihood if any.
words <- commandArgs(TRUE)
data <- read.csv(words[2], stringsAsFactors = TRUE)
residuals <- words[1] %in% c("variance_by", "ar1")
suppressMessages(if (residuals) library(nlme) else library(lme4))
if (!residuals) fit <- lmer(as.formula(words[3]), data)
if (words[1] == "kenward-roger") invisible(loadNamespace("pbkrtest"))
seconds <- system.time(found <- switch(words[1],
  variance_by = lme(y ~ x, data, ~ 1 | g, weights = varIdent(form = ~ 1 | c)),
  ar1 = lme(y ~ x, data, ~ 1 | g, correlation = corAR1(form = ~ t | g)),
  profile = confint(fit, quiet = TRUE),
  bootstrap = confint(fit, method = "boot", nsim = 1000, quiet = TRUE),
  "kenward-roger" = pbkrtest::vcovAdj(fit)
))[["elapsed"]]
cat(sprintf('[%f, %s]\n', seconds, if (residuals) sprintf("%f", logLik(found)) else "null"))
