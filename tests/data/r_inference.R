# Writes r_inference.json. Run it in this folder: Rscript r_inference.R
suppressMessages({library(lmerTest); library(emmeans); library(clubSandwich); library(glmmTMB)})
table <- function(name) read.csv(file.path("tables", paste0(name, ".csv")), stringsAsFactors = TRUE)
tight <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10))

linear <- function(name, formula, by, drop = integer()) {
  data <- table(name)
  if (length(drop)) data <- data[-drop, ]
  fit <- lmer(as.formula(formula), data, control = tight)
  means <- emmeans(fit, by, data = data, lmer.df = "satterthwaite")
  adjusted <- anova(fit, ddf = "Kenward-Roger")
  robust <- coef_test(as(fit, "lmerMod"), vcov = "CR2")
  list(
    data = name, formula = formula, by = by, dropped = I(drop - 1),
    means = as.data.frame(means)[c("emmean", "SE", "df")],
    pairs = as.data.frame(pairs(means))[c("estimate", "SE", "df", "p.value")],
    kenward_roger = data.frame(f = adjusted[["F value"]], df = adjusted$DenDF),
    cr2 = data.frame(se = robust$SE, df = robust$df_Satt)
  )
}

herds <- table("cbpp")
fit <- glmmTMB(cbind(incidence, size - incidence) ~ period + (1 | herd), herds, family = binomial)
links <- lapply(c(probit = "probit", cloglog = "cloglog"), function(link) {
  other <- update(fit, family = binomial(link))
  list(loglik = as.numeric(logLik(other)), fixed = unname(coef(summary(other))$cond[, 1:2]))
})
found <- list(
  source = paste(R.version.string, paste(sapply(
    c("lme4", "lmerTest", "pbkrtest", "emmeans", "clubSandwich", "glmmTMB"),
    function(name) paste(name, packageVersion(name))), collapse = ", "), sep = "; "),
  linear = list(
    linear("cake", "angle ~ recipe * temperature + (1 | recipe:replicate)", "temperature", seq(3, 260, 7)),
    linear("oats", "Yield ~ nitro * Variety + (1 | Block/Variety)", "Variety", c(2, 3, 11, 30, 31, 32, 50)),
    linear("orthodont", "distance ~ age * Sex + (age | Subject)", "Sex", c(1, 6, 7, 40, 77))
  ),
  herds = list(
    means = as.data.frame(emmeans(fit, "period", type = "response", df = Inf))[c(2, 3, 5)],
    likelihood_ratio = anova(update(fit, . ~ . - period), fit)$Chisq[2],
    profile = unname(confint(fit, method = "uniroot")[1:4, 1:2]),
    links = links
  )
)
jsonlite::write_json(found, "r_inference.json", digits = 9, auto_unbox = TRUE, dataframe = "columns")
