# Writes r_inference_margins.json. Run it in this folder: Rscript r_inference_margins.R
suppressMessages({library(lmerTest); library(emmeans); library(glmmTMB)})
emm_options(lmer.df = "satterthwaite", msg.interaction = FALSE, msg.nesting = FALSE)
tight <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10))

# Unbalanced rows, in which c lies within a, and `gap` is b with the cells A:u and C:v empty.
set.seed(4)
n <- 150
d <- data.frame(g = sample(12, n, TRUE), a = sample(c("A", "B", "C"), n, TRUE), b = sample(c("u", "v", "w"), n, TRUE))
d$c <- paste0(d$a, ceiling(runif(n) * c(A = 2, B = 3, C = 2)[d$a]))
d$reused <- sub(".", "r", d$c)
d$gap <- ifelse(paste0(d$a, d$b) %in% c("Au", "Cv"), "w", d$b)
d$x <- round(rlnorm(n, 1, 0.5), 2); d$t <- rbinom(n, 1, 0.25); d$week <- sample(c(2, 4, 8), n, TRUE)
d$year <- 2000 + sample(20, n, TRUE); d$w <- round(1 / (1 + d$x), 3); d$e <- round(runif(n, 2, 30), 1)
eta <- rnorm(12)[d$g] + (d$a == "B") * (1 + (d$b == "v")) + 0.3 * d$x + d$t
d$y <- round(12 + eta + rnorm(n), 2); d$k <- rpois(n, d$e * exp(eta / 4 - 1.5))
model <- function(formula, ...) suppressMessages(lmer(as.formula(formula), d, control = tight, ...))

terms <- function(formula) {
  found <- suppressMessages(anova(model(formula)))
  list(formula = formula, f = I(found[["F value"]]), num_df = I(found$NumDF), den_df = I(found$DenDF))
}
# Under nesting, lmerTest's row for the outer term changes with the inner one's baseline.
nested <- function(formula) {
  found <- terms(formula)
  found$f[1] <- joint_tests(model(formula), data = d)$F.ratio[1]
  found$den_df[1] <- NA
  found
}
numbers <- function(grid, ...) {
  found <- as.data.frame(summary(grid, ...))
  found[c(which(names(found) == "SE") - 1:0, which(names(found) %in% c("df", "p.value")))]
}
case <- function(formula, method, options, found, fit = NULL) {
  list(formula = formula, method = method, options = options, fit = fit, want = unname(as.matrix(found)))
}
means <- function(formula, by, at = list()) {
  grid <- suppressMessages(emmeans(model(formula), rev(by), at = at, data = d))
  case(formula, "marginal_means", list(by = by, at = if (length(at)) at), numbers(grid, type = "response"))
}
slopes <- function(formula, x, by, at = list()) {
  grid <- emtrends(model(formula), rev(by), x, at = at, data = d, delta.var = 1e-6)
  case(formula, "marginal_slopes", list(x = x, by = by, at = if (length(at)) at), numbers(grid))
}
differences <- function(formula, by, within = NULL, adjust = "tukey", ratios = FALSE) {
  grid <- pairs(emmeans(model(formula), by, by = within, data = d), adjust = adjust)
  found <- numbers(grid, type = if (ratios) "response" else "link")
  case(formula, "pairwise", list(by = by, within = within, adjust = adjust, ratios = ratios), found)
}
counts <- "k ~ a + x + offset(log(e)) + (1 | g)"
poisson_fit <- glmmTMB(as.formula(counts), d, family = poisson)
laplace <- list(family = "poisson", quadrature = 1)
weighted <- "y ~ a * x + (1 | g)"
found <- list(
  source = paste(R.version.string, "lmerTest", packageVersion("lmerTest"), "emmeans", packageVersion("emmeans")),
  rows = d,
  anova = c(
    lapply(paste("y ~", c("a * b * x", "a * gap", "a / x", "a:b", "0 + a", "a * poly(x, 2)",
      "a * year + b", "a * b + t + a:t"), "+ (1 | g)"), terms),
    lapply(paste("y ~", c("a / b + x", "a / c", "a / reused"), "+ (1 | g)"), nested)
  ),
  margins = list(
    means("y ~ a * gap + (1 | g)", "a"),
    means("y ~ a * gap + (1 | g)", c("a", "gap")),
    means("y ~ a / c + (1 | g)", "a"),
    means("y ~ a / reused + b + (1 | g)", "b"),
    means("y ~ a + c + b + (1 | g)", "b"),
    means("y ~ a * t + log(x) + (1 | g)", "a"),
    means("y ~ a * scale(t) + poly(x, 2) + (1 | g)", "a", list(x = c(1, 2, 6))),
    means("y ~ a * factor(week) + I(x * year) + (1 | g)", c("week", "a"), list(week = c(2, 8))),
    means("y ~ a * b + (1 | g)", "a", list(b = c("u", "w"))),
    means("y ~ a * year + I(2 * year) + (1 | g)", "a"),
    means("y ~ a + offset(sqrt(x)) + (1 | g)", "a"),
    means("log(y) ~ a + x + (1 | g)", "a"),
    means("log10(y) ~ a + x + (1 | g)", "a"),
    means("log(y + 1) ~ a + x + (1 | g)", "a"),
    slopes("y ~ a * b * x + (1 | g)", "x", "a"),
    slopes("y ~ a * log(x) + t * x + (1 | g)", "x", c("a", "x"), list(x = c(1, 5))),
    slopes("y ~ a * poly(year, 2) + (1 | g)", "year", "a"),
    differences("y ~ a * gap + (1 | g)", "a", "gap"),
    differences("y ~ a * gap + (1 | g)", "a", "gap", "holm"),
    differences("y ~ c + x + (1 | g)", "c"),
    differences("y ~ c + x + (1 | g)", "c", adjust = "sidak"),
    differences("log(y) ~ a * t + (1 | g)", "a", "t", "fdr", TRUE),
    case(weighted, "marginal_means", list(by = "a"),
      numbers(emmeans(lmer(as.formula(weighted), d, weights = w, control = tight), "a")), list(weights = "w")),
    case(counts, "marginal_means", list(by = "a"),
      numbers(emmeans(poisson_fit, "a"), type = "response")[1:2], laplace)
  )
)
jsonlite::write_json(found, "r_inference_margins.json", digits = 7, auto_unbox = TRUE, dataframe = "columns", null = "null", na = "null")
