# Writes regression.csv, which is simulated, and regression.json, which has R's fits to it.
# Run from this directory: Rscript make_regression.R

library(MASS)
library(splines)
library(jsonlite)

set.seed(1)
n <- 150
d <- data.frame(
  x = round(rnorm(n), 3), z = round(runif(n, 1, 5), 3), time = round(runif(n, 0.5, 3), 2),
  arm = sample(c("a", "b", "c"), n, TRUE), sex = sample(c("f", "m"), n, TRUE), total = rpois(n, 8) + 1
)
eta <- 0.4 * d$x + 0.2 * d$z + 0.5 * (d$arm == "b")
d$real <- round(5 + eta + sin(2 * d$z) + rnorm(n), 3)
d$count <- rpois(n, d$time * exp(eta))
d$overdispersed <- rnbinom(n, mu = exp(eta), size = 2)
d$binary <- rbinom(n, 1, plogis(eta - 1))
d$successes <- rbinom(n, d$total, plogis(eta - 1))
d$positive <- round(rgamma(n, 6, 6 / exp(0.5 * eta)), 4)
write.csv(d, "regression.csv", row.names = FALSE, quote = FALSE)

# `dispersion` is the maximum-likelihood estimate, which R's summaries do not use.
describe <- function(family, link, formula, fit, dispersion = 1, log_likelihood = logLik(fit)) {
  x <- model.matrix(fit)
  bread <- summary.glm(fit, dispersion = 1)$cov.unscaled
  scores <- x * fit$weights * fit$residuals
  sums <- rowsum(scores, d$total)
  list(
    family = family, link = link, formula = formula, log_likelihood = as.numeric(log_likelihood),
    deviance = deviance(fit), coefficients = unname(coef(fit)), means = unname(fitted(fit))[1:5],
    errors = unname(sqrt(dispersion * diag(bread))),
    robust = unname(sqrt(diag(bread %*% crossprod(scores) %*% bread))),
    clustered = unname(sqrt(diag(bread %*% crossprod(sums) %*% bread) * nrow(sums) / (nrow(sums) - 1))),
    pearson = unname(residuals(fit, "pearson"))[1:5], residuals = unname(residuals(fit, "deviance"))[1:5]
  )
}
fit_exactly <- function(formula, family) {
  mustart <- if (family$link == "identity") rep(3, n)
  do.call(glm, list(formula, family, d, mustart = mustart, control = list(epsilon = 1e-15, maxit = 200)))
}
describe_normal <- function(formula, r_formula = formula, link = "identity") {
  fit <- fit_exactly(as.formula(r_formula), gaussian(link))
  describe("normal", link, formula, fit, deviance(fit) / n)
}
describe_gamma <- function(link) {
  fit <- fit_exactly(positive ~ x + arm, Gamma(link))
  shape <- gamma.shape(fit, eps.max = 1e-12, it.lim = 50)$alpha
  total <- sum(dgamma(d$positive, shape, shape / fitted(fit), log = TRUE))
  describe("gamma", link, "positive ~ x + arm", fit, 1 / shape, total)
}
inverse_gaussian <- fit_exactly(positive ~ sex, inverse.gaussian())

cases <- c(
  lapply(
    c("real ~ x * arm + z", "real ~ arm * sex", "real ~ 0 + arm + sex + x", "real ~ arm + x:arm", "real ~ (x + z):sex + log(z)"),
    describe_normal
  ),
  list(
    describe_normal("real ~ poly(z, 3)", "real ~ z + I(z^2) + I(z^3)"),
    describe_normal("real ~ x + spline(z, 5)", "real ~ x + ns(z, 5)"),
    describe_normal("real ~ x + offset(z)"),
    describe_normal("real ~ x + z", link = "log"),
    describe("poisson", "log", "count ~ x + arm + exposure(time)", fit_exactly(count ~ x + arm + offset(log(time)), poisson())),
    describe("poisson", "sqrt", "count ~ x + z", fit_exactly(count ~ x + z, poisson("sqrt"))),
    describe("poisson", "identity", "total ~ z + time", fit_exactly(total ~ z + time, poisson("identity"))),
    describe("binomial", "logit", "successes ~ x + arm + trials(total)", fit_exactly(cbind(successes, total - successes) ~ x + arm, binomial())),
    describe("negative-binomial", "log", "overdispersed ~ x + z", glm.nb(overdispersed ~ x + z, d, control = glm.control(1e-14, 200))),
    describe("inverse-gaussian", "inverse-square", "positive ~ sex", inverse_gaussian, deviance(inverse_gaussian) / n)
  ),
  lapply(c("logit", "probit", "cloglog", "cauchit"), function(link) {
    describe("bernoulli", link, "binary ~ x + z", fit_exactly(binary ~ x + z, binomial(link)))
  }),
  lapply(c("log", "inverse", "identity"), describe_gamma)
)
lines <- vapply(cases, function(case) as.character(toJSON(case, auto_unbox = TRUE, digits = I(10))), "")
writeLines(c("[", paste(lines, collapse = ",\n"), "]"), "regression.json")
