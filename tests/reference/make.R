# Run by make.py. The models are those of tests/cases.py.
suppressMessages({library(sandwich); library(clubSandwich); library(quantreg); library(glmnet); library(splines)})
invisible(Sys.setlocale("LC_COLLATE", "C"))
args <- commandArgs(TRUE)
load <- function(name) read.csv(file.path(args[1], paste0(name, ".csv")), na.strings = "", stringsAsFactors = TRUE)
tight <- glm.control(epsilon = 1e-14, maxit = 100)
birthwt <- load("birthwt"); insurance <- load("insurance"); quine <- load("quine"); grunfeld <- load("grunfeld")

models <- list(
  missing = lm(log(Ozone) ~ Solar.R + Wind + I(Wind^2) + factor(Month), load("airquality")),
  interactions = lm(terms(body_mass_g ~ species * sex + flipper_length_mm + species:flipper_length_mm, keep.order = TRUE),
                    load("penguins")),
  spline = lm(accel ~ ns(times, df = 7), load("mcycle")),
  weighted = lm(rate ~ factor(District) + Group + Age, insurance, weights = Holders),
  logistic = glm(low ~ poly(age, 2) + log(lwt) + factor(race) + smoke, binomial, birthwt, control = tight),
  weighted_logistic = glm(low ~ lwt + factor(race) + smoke, quasibinomial, birthwt, weights = age / mean(age), control = tight),
  offset = glm(Claims ~ factor(District) + Group + Age + offset(log(Holders)), poisson, insurance, control = tight),
  poisson = glm(terms(Days ~ Eth * Sex + Age + Lrn, keep.order = TRUE), poisson, quine, control = tight))
describe <- function(m) {
  p <- predict(m, type = "response", se.fit = TRUE)
  kinds <- c("HC0", "HC1", "HC2", "HC3")
  X <- model.matrix(m)[1:5, ]
  slope <- if (inherits(m, "glm")) m$family$mu.eta(m$linear.predictors[1:5]) else 1
  list(coef = coef(m), se = c(sapply(kinds, function(k) sqrt(diag(vcovHC(m, k))), simplify = FALSE),
                              list(model = sqrt(diag(vcov(m))))),
       fitted = p$fit[1:5], fitted_se = slope * sqrt(rowSums(X %*% vcovHC(m, "HC3") * X)), aic = AIC(m), bic = BIC(m))
}

clustered <- function(m) sapply(c("CR0", "CR1", "CR2", "CR3"), function(k) {
  test <- coef_test(m, vcovCR(m, grunfeld$firm, k, inverse_var = FALSE), test = "Satterthwaite")
  list(se = test$SE, df = test$df_Satt)
}, simplify = FALSE)
plain <- lm(invest ~ value + capital, grunfeld)
dummies <- lm(invest ~ value + capital + firm, grunfeld)
dummies_test <- coef_test(dummies, vcovCR(dummies, grunfeld$firm, "CR2"), test = "Satterthwaite")[2:3, ]
hotelling <- function(m, cluster, pattern) {
  test <- Wald_test(m, constrain_zero(pattern, reg_ex = TRUE), vcovCR(m, cluster, "CR2", inverse_var = FALSE), test = "HTZ")
  c(test$Fstat, test$df_denom, test$p_val)
}
weighted <- lm(invest ~ value + capital, grunfeld, weights = w)
years <- lm(invest ~ poly(value, 2) + capital + factor(year), grunfeld)
contrast <- linear_contrast(plain, vcovCR(plain, grunfeld$firm, "CR2"), matrix(c(0, 1, -1), 1))
# CR2 for a logistic fit is that of its last least squares step, on rows scaled by the root of their variance.
indo <- load("indo"); trial <- glm(outcome ~ rx + age, binomial, indo, control = tight); root <- sqrt(trial$weights)
working <- lm(I(root * (trial$linear.predictors + trial$residuals)) ~ 0 + I(root * model.matrix(trial)))
working_test <- coef_test(working, vcovCR(working, indo$site, "CR2"), test = "Satterthwaite")
demand <- lm(Demand ~ WorkDay + Temperature + I(Temperature^2), load("elecdaily"))
boston <- load("boston"); x <- as.matrix(boston[names(boston) != "medv"])
net <- function(y, family, alpha) as.vector(coef(glmnet(x, y, family, alpha = alpha, lambda = 0.05, thresh = 1e-20, maxit = 1e7)))
gamma <- glm(bwt ~ lwt + smoke, Gamma("log"), birthwt, control = tight)
binomial2 <- MASS::glm.nb(Days ~ Eth + Age, quine, control = glm.control(epsilon = 1e-12, maxit = 100))
classes <- nnet::multinom(Sat ~ Infl + Type, load("housing"), weights = Freq, trace = FALSE, reltol = 1e-14, maxit = 1000)
curve <- nls(rate ~ vmax * conc / (k + conc), load("puromycin"), list(vmax = 200, k = 0.1), nls.control(tol = 1e-8))

jsonlite::write_json(list(
  models = lapply(models, describe),
  clusters = list(plain = clustered(plain), weighted = clustered(weighted),
    tests = list(plain = hotelling(plain, grunfeld$firm, "value|capital"), years = hotelling(years, grunfeld$firm, "poly"),
                 weighted = hotelling(lm(invest ~ value + capital, grunfeld, weights = year %% 4 + 1), grunfeld$firm, "value|capital")),
    contrast = c(contrast$CI_L, contrast$CI_U), working = list(se = working_test$SE, df = working_test$df_Satt),
    dummies = list(se = dummies_test$SE, df = dummies_test$df_Satt),
    two_way = sqrt(diag(vcovCL(plain, ~ firm + year, type = "HC0", cadjust = FALSE))),
    logistic = sqrt(diag(vcovCL(models$logistic, birthwt$age, type = "HC0", cadjust = FALSE)))),
  hac = sapply(c("0", "5", "12"), function(lag)
    sqrt(diag(NeweyWest(demand, as.integer(lag), prewhite = FALSE, adjust = FALSE))), simplify = FALSE),
  quantile = list(engel = rq(foodexp ~ income, 0.9, load("engel"))$rho,
                  tied = suppressWarnings(rq(Days ~ Eth + Sex + Age, 0.25, quine)$rho)),
  glmnet = list(squared = net(boston$medv, "gaussian", 1), logistic = net(boston$medv > 22, "binomial", 0.5),
                poisson = net(round(boston$medv), "poisson", 0.3)),
  gamma = list(coef = coef(gamma), aic = AIC(gamma)),
  probit = coef(glm(low ~ lwt + smoke, binomial("probit"), birthwt, control = tight)),
  negative_binomial = list(coef = coef(binomial2), theta = binomial2$theta, aic = AIC(binomial2)),
  multinomial = list(coef = as.vector(t(coef(classes))), se = sqrt(diag(vcov(classes))), aic = AIC(classes)),
  nls = list(coef = coef(curve), se = sqrt(diag(vcov(curve))))
), args[2], digits = NA, auto_unbox = TRUE, pretty = TRUE)
